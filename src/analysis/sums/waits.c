#include "analysis/sums/waits.h"

#include "analysis/sums/habits.h"

#define MOST_ENDED 10000

void waits_init(struct waits *waits)
{
	waits->latest = waits->ended = INTERN_OF(struct wait);
}

static void free_table(struct intern *table)
{
	for (size_t i = 0; i < table->count; i++)
		json_decref(((struct wait *)intern_at(table, i))->record);
	intern_free(table);
}

void waits_free(struct waits *waits)
{
	free_table(&waits->latest);
	free_table(&waits->ended);
}

static int copy_wait(struct wait *into, const struct wait *from)
{
	if (!into)
		return -ENOMEM;
	json_incref(from->record);
	json_decref(into->record);
	*into = *from;
	return 0;
}

static int keep_ended(struct waits *waits, const struct wait *wait)
{
	const uint64_t key[] = {wait->mount, wait->flow};

	if (!wait->has_ended || waits->ended.count >= MOST_ENDED)
		return 0;
	return copy_wait(intern_get(&waits->ended, key, sizeof(key)), wait);
}

int waits_add(struct waits *waits, const struct entry *entry)
{
	bool is_span = entry->type == RECORD_SPAN, ends = is_span && !entry->is_open;

	if (!entry_may_be_collective(entry) || (ends && entry->dur_ns < NS_PER_MS))
		return 0;

	const uint64_t key[] = {entry->mount, entry->tid, entry_layer(entry)};
	struct wait_end *end =
		&waits->recent[hash_mix(entry->mount, entry->flow) % COUNT_OF(waits->recent)];
	struct wait *wait = intern_find(&waits->latest, key, sizeof(key));

	if (ends)
		*end = (struct wait_end){entry->mount, entry->flow, entry_seen_us(entry)};
	if (!wait || wait->flow != entry->flow) {
		/* Any kill may catch a call on its way. */
		if (ends || (is_span && entry->dur_ns < LONG_REQUEST_NS) ||
		    (wait && wait->start_us > entry->ts_us))
			return 0;
		if (wait && keep_ended(waits, wait) < 0)
			return -ENOMEM;

		AUTO_JSON json_t *record = entry_to_json(entry);
		wait = intern_get(&waits->latest, key, sizeof(key));
		if (copy_wait(wait, &(struct wait){record, entry->mount, entry->flow, entry->pid,
						   .start_us = entry->ts_us}) < 0)
			return -ENOMEM;
	}
	wait->end_us = MAX(wait->end_us, entry_seen_us(entry));
	if (end->mount == entry->mount && end->flow == entry->flow) {
		wait->end_us = end->end_us;
		wait->has_ended = true;
	}
	return 0;
}

int waits_merge(struct waits *into, const struct waits *from)
{
	for (size_t i = 0; i < from->latest.count; i++)
		if (copy_wait(intern_counterpart(&into->latest, &from->latest, i),
			      intern_at(&from->latest, i)) < 0)
			return -ENOMEM;
	for (size_t i = 0; i < from->ended.count; i++)
		if (keep_ended(into, intern_at(&from->ended, i)) < 0)
			return -ENOMEM;
	return 0;
}
