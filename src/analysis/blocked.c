#include "analysis/blocked.h"

#include "base/json.h"
#include "base/sort.h"

#define MAX_WAITS 10000

void blocked_waits_init(struct blocked_waits *waits)
{
	*waits = (struct blocked_waits){.waits = INTERN_OF(json_t *)};
}

void blocked_waits_free(struct blocked_waits *waits)
{
	for (size_t i = 0; i < waits->waits.count; i++)
		json_decref(*(json_t **)intern_at(&waits->waits, i));
	intern_free(&waits->waits);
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

	json_t **record = intern_get(&waits->waits, key, sizeof(key));
	if (!record)
		return -ENOMEM;
	if (member_number(entry->json, "age_ns") >= member_number(*record, "age_ns")) {
		json_decref(*record);
		*record = json_deep_copy(entry->json);
	}
	return 0;
}

int blocked_waits_merge(struct blocked_waits *into, const struct blocked_waits *from)
{
	into->unlisted += from->unlisted;
	for (size_t i = 0; i < from->waits.count; i++) {
		json_t *record = *(json_t **)intern_at(&from->waits, i);

		if (!has_room(into, record)) {
			into->unlisted++;
			continue;
		}

		json_t **copy = intern_counterpart(&into->waits, &from->waits, i);
		if (!copy)
			return -ENOMEM;
		json_decref(*copy);
		*copy = json_incref(record);
	}
	return 0;
}

void blocked_waits_report(const struct blocked_waits *waits, json_t *report)
{
	json_t *missed = json_array();
	AUTO_JSON json_t *others = json_array();

	for (size_t i = 0; i < waits->waits.count; i++) {
		json_t *record = *(json_t **)intern_at(&waits->waits, i);

		json_array_append(has_missed(record) ? missed : others, record);
	}
	json_array_extend(sort_by_member(missed, "ts_us", ASCENDING),
			  sort_by_member(others, "ts_us", ASCENDING));
	json_object_set_new(report, "blocked", missed);
	json_object_set_new(
		report, "blocked_count",
		json_integer((json_int_t)waits->waits.count + (json_int_t)waits->unlisted));
}
