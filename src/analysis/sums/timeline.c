#include "analysis/sums/timeline.h"

#include "base/clock.h"
#include "base/util.h"

/* So that later steps are round numbers of milliseconds. */
#define FIRST_STEP_NS (125 * NS_PER_US)

int64_t timeline_step_ns(const struct timeline *timeline)
{
	return FIRST_STEP_NS << timeline->widenings;
}

/* Which step a time lies in. */
static uint64_t step_at(const struct timeline *timeline, int64_t ns)
{
	return (uint64_t)ns / FIRST_STEP_NS >> timeline->widenings;
}

static uint64_t end_step(const struct timeline *timeline)
{
	return timeline->last_ns ? step_at(timeline, timeline->last_ns - 1) + 1 : 0;
}

void timeline_pour(struct timeline_slot *into, struct timeline_slot from)
{
	if (from.last_ns == 0)
		return;
	into->first_ns = into->last_ns ? MIN(into->first_ns, from.first_ns) : from.first_ns;
	into->last_ns = MAX(into->last_ns, from.last_ns);
	into->bytes += from.bytes;
	into->dur_ns += from.dur_ns;
	into->requests += from.requests;
}

/* FROM's steps must be no wider than INTO's. */
static void pour_all(struct timeline *into, const struct timeline *from)
{
	for (size_t i = 0; i < TIMELINE_SLOTS; i++)
		timeline_pour(&into->slots[step_at(into, from->slots[i].first_ns) % TIMELINE_SLOTS],
			      from->slots[i]);
}

/* Not inlined, for its large frame. */
static __attribute__((noinline)) void widen(struct timeline *timeline, unsigned widenings)
{
	struct timeline wider = {widenings, .first_ns = timeline->first_ns,
				 .last_ns = timeline->last_ns};

	pour_all(&wider, timeline);
	*timeline = wider;
}

static void make_room(struct timeline *timeline, int64_t first_ns, int64_t last_ns)
{
	timeline->first_ns = timeline->last_ns ? MIN(timeline->first_ns, first_ns) : first_ns;
	timeline->last_ns = MAX(timeline->last_ns, last_ns);
	while (end_step(timeline) - step_at(timeline, timeline->first_ns) > TIMELINE_SLOTS)
		widen(timeline, timeline->widenings + 1);
}

void timeline_add(struct timeline *timeline, int64_t start_ns, int64_t dur_ns, uint64_t bytes)
{
	int64_t end_ns = start_ns + MAX(dur_ns, 1);
	double length_ns = (double)(end_ns - start_ns);
	uint64_t requests = 1;

	if (start_ns < timeline->first_ns || end_ns > timeline->last_ns)
		make_room(timeline, start_ns, end_ns);
	for (uint64_t step = step_at(timeline, start_ns); start_ns < end_ns; step++) {
		int64_t until_ns = MIN(end_ns, (int64_t)(step + 1) * timeline_step_ns(timeline));
		double part = (double)(until_ns - start_ns) / length_ns;

		timeline_pour(&timeline->slots[step % TIMELINE_SLOTS],
			      (struct timeline_slot){part * (double)bytes, part * (double)dur_ns,
						     requests, start_ns, until_ns});
		start_ns = until_ns;
		requests = 0;
	}
}

void timeline_add_many(struct timeline *timeline, struct timeline_slot all)
{
	int64_t end_ns = MAX(all.last_ns, all.first_ns + 1);
	double length_ns = (double)(end_ns - all.first_ns);
	uint64_t counted = 0;

	make_room(timeline, all.first_ns, end_ns);
	for (int64_t from_ns = all.first_ns, until_ns; from_ns < end_ns; from_ns = until_ns) {
		uint64_t step = step_at(timeline, from_ns);

		until_ns = MIN(end_ns, (int64_t)(step + 1) * timeline_step_ns(timeline));

		double part = (double)(until_ns - from_ns) / length_ns;
		uint64_t requests = (uint64_t)((double)(until_ns - all.first_ns) / length_ns *
					       (double)all.requests);
		timeline_pour(&timeline->slots[step % TIMELINE_SLOTS],
			      (struct timeline_slot){part * all.bytes, part * all.dur_ns,
						     requests - counted, from_ns, until_ns});
		counted = requests;
	}
}

void timeline_merge(struct timeline *into, const struct timeline *from)
{
	if (from->last_ns == 0)
		return;
	if (into->widenings < from->widenings)
		widen(into, from->widenings);
	make_room(into, from->first_ns, from->last_ns);
	pour_all(into, from);
}

struct timeline_slot timeline_between(const struct timeline *timeline, int64_t from_ns,
				      int64_t to_ns)
{
	uint64_t end = MIN(step_at(timeline, to_ns), end_step(timeline));
	struct timeline_slot sum = {0};

	for (uint64_t i = step_at(timeline, MAX(from_ns, timeline->first_ns)); i < end; i++)
		timeline_pour(&sum, timeline->slots[i % TIMELINE_SLOTS]);
	return sum;
}
