#include "base/spells.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/util.h"

#define MOST_SPELLS 65536

void spells_free(struct spells *spells)
{
	free(spells->list);
	*spells = (struct spells){0};
}

static int64_t busy_ns(const struct spell *spell)
{
	return spell->last_ns - spell->first_ns - spell->idle_ns;
}

static bool are_near(const struct spell *a, const struct spell *b)
{
	return MAX(a->first_ns, b->first_ns) - MIN(a->last_ns, b->last_ns) <= SPELL_JOIN_NS;
}

static double density(const struct spell *spell)
{
	return (double)busy_ns(spell) / (double)MAX(spell->last_ns - spell->first_ns, 1);
}

/* Where two with idle time overlap, they are taken to be busy together, as a job's hosts are. */
static void join(struct spell *into, const struct spell *from)
{
	int64_t first_ns = MIN(into->first_ns, from->first_ns);
	int64_t last_ns = MAX(into->last_ns, from->last_ns);

	if (into->idle_ns || from->idle_ns || !are_near(into, from)) {
		int64_t overlap_ns =
			MIN(into->last_ns, from->last_ns) - MAX(into->first_ns, from->first_ns);
		int64_t twice_ns =
			(int64_t)((double)MAX(overlap_ns, 0) * MIN(density(into), density(from)));

		into->idle_ns =
			MAX(last_ns - first_ns - busy_ns(into) - busy_ns(from) + twice_ns, 0);
	}
	into->first_ns = first_ns;
	into->last_ns = last_ns;
	into->requests += from->requests;
}

static int by_start(const void *left, const void *right)
{
	const struct spell *a = left, *b = right;

	return COMPARE(a->first_ns, b->first_ns);
}

void spells_settle(struct spells *spells)
{
	struct spell *list = spells->list;
	size_t kept = 0;

	if (spells->count == 0)
		return;
	qsort(list, spells->count, sizeof(*list), by_start);
	for (size_t i = 1; i < spells->count; i++) {
		if (are_near(&list[kept], &list[i]))
			join(&list[kept], &list[i]);
		else
			list[++kept] = list[i];
	}
	spells->count = kept + 1;
}

static int64_t gap_before(const struct spell *spell)
{
	return spell->first_ns - spell[-1].last_ns;
}

void spells_coarsen(struct spells *spells, size_t most)
{
	struct spell *list = spells->list;

	spells_settle(spells);
	for (int64_t limit_ns = SPELL_JOIN_NS; spells->count > most; limit_ns += limit_ns / 2) {
		size_t kept = 0, excess = spells->count - most;
		int64_t gap_ns = gap_before(&list[1]);

		for (size_t i = 1; i < spells->count; i++) {
			bool joins = gap_ns <= limit_ns && excess > 0;

			gap_ns = i + 1 < spells->count ? gap_before(&list[i + 1]) : 0;
			excess -= joins;
			if (joins)
				join(&list[kept], &list[i]);
			else
				list[++kept] = list[i];
		}
		spells->count = kept + 1;
	}
}

static void fold_pairs(struct spells *spells)
{
	for (size_t i = 0; i < spells->count; i++) {
		if (i % 2)
			join(&spells->list[i / 2], &spells->list[i]);
		else
			spells->list[i / 2] = spells->list[i];
	}
	spells->count = howmany(spells->count, 2);
}

static int make_room(struct spells *spells)
{
	spells_settle(spells);
	if (spells->count < spells->room / 2)
		return 0;
	if (spells->room == MOST_SPELLS) {
		fold_pairs(spells);
		return 0;
	}

	size_t room = MAX(2 * spells->room, 4);
	struct spell *list = reallocarray(spells->list, room, sizeof(*list));
	if (!list)
		return -ENOMEM;
	spells->list = list;
	spells->room = room;
	return 0;
}

int spells_add_any(struct spells *spells, struct spell spell)
{
	if (spells->count > 0) {
		struct spell *last = &spells->list[spells->count - 1];

		if (!last->idle_ns && are_near(last, &spell)) {
			join(last, &spell);
			return 0;
		}
	}
	if (spells->count == spells->room && make_room(spells) < 0)
		return -ENOMEM;
	spells->list[spells->count++] = spell;
	return 0;
}

int spells_merge(struct spells *into, const struct spells *from)
{
	for (size_t i = 0; i < from->count; i++)
		if (spells_add(into, from->list[i]) < 0)
			return -ENOMEM;
	return 0;
}

size_t spells_find(const struct spells *spells, int64_t at_ns)
{
	size_t low = 0;

	for (size_t high = spells->count; low < high;) {
		size_t middle = (low + high) / 2;

		if (spells->list[middle].last_ns > at_ns)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

int64_t spells_between(const struct spells *spells, int64_t from_ns, int64_t to_ns)
{
	int64_t sum_ns = 0;

	for (size_t i = spells_find(spells, from_ns);
	     from_ns < to_ns && i < spells->count && spells->list[i].first_ns < to_ns; i++) {
		const struct spell *spell = &spells->list[i];
		int64_t part_ns = MIN(spell->last_ns, to_ns) - MAX(spell->first_ns, from_ns);

		if (spell->idle_ns)
			part_ns = (int64_t)((double)part_ns * (double)busy_ns(spell) /
					    (double)(spell->last_ns - spell->first_ns));
		sum_ns += part_ns;
	}
	return sum_ns;
}

uint64_t spells_requests(const struct spells *spells, int64_t from_ns, int64_t to_ns)
{
	uint64_t requests = 0;

	for (size_t i = spells_find(spells, from_ns);
	     i < spells->count && spells->list[i].last_ns <= to_ns; i++)
		if (spells->list[i].first_ns >= from_ns)
			requests += spells->list[i].requests;
	return requests;
}
