#include "analysis/sums/blocked.h"

#include "analysis/sums/stack_groups.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/sort.h"

#define MAX_WAITS 10000

void blocked_waits_init(struct blocked_waits *waits)
{
	*waits = (struct blocked_waits){.waits = INTERN_OF(struct blocked_wait),
					.threads = INTERN_OF(struct blocked_wait *)};
}

void blocked_waits_free(struct blocked_waits *waits)
{
	for (size_t i = 0; i < waits->waits.count; i++)
		json_decref(((struct blocked_wait *)intern_at(&waits->waits, i))->record);
	intern_free(&waits->waits);
	intern_free(&waits->threads);
}

static bool has_missed(const json_t *record)
{
	return json_object_get(record, "action");
}

/* Slow waits must not crowd out missed deadlines. */
static bool has_room(const struct blocked_waits *waits, const json_t *record)
{
	return waits->waits.count < (size_t)MAX_WAITS * (has_missed(record) ? 2 : 1);
}

int blocked_waits_add(struct blocked_waits *waits, const struct entry *entry)
{
	const uint64_t key[] = {entry->mount, entry->tid, entry->ts_us};

	if (!has_room(waits, entry->json) && !intern_find(&waits->waits, key, sizeof(key))) {
		waits->unlisted++;
		return 0;
	}

	struct blocked_wait **latest = intern_get(&waits->threads, key, 2 * sizeof(*key));
	struct blocked_wait *wait = latest ? intern_get(&waits->waits, key, sizeof(key)) : NULL;
	int64_t age_ns = member_integer(entry->json, "age_ns");
	if (!wait)
		return -ENOMEM;
	if (!wait->record || age_ns >= member_integer(wait->record, "age_ns")) {
		AUTO_JSON json_t *earlier = wait->record;

		*wait = (struct blocked_wait){json_deep_copy(entry->json), entry->mount,
					      entry->ts_us + age_ns / NS_PER_US, 0};
		stack_inherit(wait->record, earlier);
	}
	*latest = wait;
	return 0;
}

void blocked_waits_resume(struct blocked_waits *waits, const struct entry *entry)
{
	const uint64_t key[] = {entry->mount, entry->tid};
	struct blocked_wait **latest = intern_find(&waits->threads, key, sizeof(key));

	/* The kernel sends these in the thread's name also when it is killed. */
	if (entry->writeback || entry->op == OP_CLOSE || entry->op == OP_RELEASE ||
	    entry->op == OP_RELEASEDIR)
		return;
	if (latest && *latest && entry->ts_us >= (*latest)->seen_us)
		(*latest)->resumed_us = MIN((*latest)->resumed_us ?: INT64_MAX, entry->ts_us);
}

int blocked_waits_merge(struct blocked_waits *into, const struct blocked_waits *from)
{
	into->unlisted += from->unlisted;
	for (size_t i = 0; i < from->waits.count; i++) {
		const struct blocked_wait *wait = intern_at(&from->waits, i);

		if (!has_room(into, wait->record)) {
			into->unlisted++;
			continue;
		}

		struct blocked_wait *copy = intern_counterpart(&into->waits, &from->waits, i);
		if (!copy)
			return -ENOMEM;
		json_decref(copy->record);
		*copy = *wait;
		json_incref(copy->record);
	}
	return 0;
}

void blocked_waits_report(const struct blocked_waits *waits, json_t *report)
{
	json_t *missed = json_array();
	AUTO_JSON json_t *others = json_array();

	for (size_t i = 0; i < waits->waits.count; i++) {
		json_t *record = ((struct blocked_wait *)intern_at(&waits->waits, i))->record;

		json_array_append(has_missed(record) ? missed : others, record);
	}
	json_array_extend(sort_by_member(missed, "ts_us", ASCENDING),
			  sort_by_member(others, "ts_us", ASCENDING));
	json_object_set_new(report, "blocked", missed);
	json_object_set_new(
		report, "blocked_count",
		json_integer((json_int_t)waits->waits.count + (json_int_t)waits->unlisted));
}
