#include "analysis/sums/habits.h"

#include "base/util.h"

#define OUTSTANDING_FACTOR 10 /* a request so much longer than the others is no part of a habit */

_Static_assert(OP_COUNT < 64, "operations are bits");

struct habit {
	uint64_t ops;
	uint64_t rounds; /* long requests that began after the last had ended */
	uint64_t long_count;
	uint64_t quick_count; /* since the first long one of their operation */
	double long_ns;
	int64_t end_us;
};

void habits_init(struct habits *habits)
{
	*habits = (struct habits){.table = INTERN_OF(struct habit)};
}

void habits_free(struct habits *habits)
{
	intern_free(&habits->table);
}

struct habit_keys habit_keys_of(const struct entry *entry)
{
	int64_t caller = entry->rank >= 0 ? -1 - (int64_t)entry->rank : entry->pid;

	return (struct habit_keys){{
		[HABIT_OF_CALLER] = hash_mix(entry->mount, caller),
		[HABIT_OF_FILE] = hash_bytes(~entry->mount, entry->path ?: "", entry->path_length),
		[HABIT_OF_MOUNT] = entry->mount,
	}};
}

static void add_long(struct habit *habit, const struct entry *entry)
{
	int64_t dur_us = entry->dur_ns / NS_PER_US;

	/* Callers that take turns overlap a little, and those of one hang end together. */
	if (entry->ts_us + dur_us / 2 >= habit->end_us &&
	    entry->ts_us + dur_us >= habit->end_us + LONG_REQUEST_NS / NS_PER_US / 2) {
		habit->rounds++;
		habit->end_us = entry->ts_us + dur_us;
	}
	habit->long_count++;
	habit->long_ns += (double)entry->dur_ns;
}

int habits_add(struct habits *habits, const struct entry *entry)
{
	uint64_t op = UINT64_C(1) << (entry->op < 0 ? OP_COUNT : entry->op);
	bool is_long = entry->type == RECORD_OP && request_is_long(entry);

	if (!is_long && !(habits->ops & op))
		return 0;

	struct habit_keys keys = habit_keys_of(entry);
	habits->ops |= op;
	for (int i = 0; i < HABIT_HOLDERS; i++) {
		struct habit *habit = (is_long ? intern_get : intern_find)(
			&habits->table, &keys.of[i], sizeof(keys.of[i]));

		if (is_long && !habit)
			return -ENOMEM;
		if (is_long) {
			habit->ops |= op;
			add_long(habit, entry);
		} else if (habit && habit->ops & op) {
			/* Those that fall just short of long belong to the habit. */
			if ((double)entry->dur_ns / (double)entry->count * OUTSTANDING_FACTOR <
			    habit->long_ns / (double)habit->long_count)
				habit->quick_count += (uint64_t)entry->count;
		}
	}
	return 0;
}

int habits_merge(struct habits *into, const struct habits *from)
{
	for (size_t i = 0; i < from->table.count; i++) {
		struct habit *habit = intern_counterpart(&into->table, &from->table, i);

		if (!habit)
			return -ENOMEM;
		*habit = *(const struct habit *)intern_at(&from->table, i);
	}
	return 0;
}

bool habits_explain(struct habits *habits, const struct habit_keys *keys, int64_t dur_ns,
		    uint64_t rounds)
{
	for (int i = 0; i < HABIT_HOLDERS; i++) {
		const struct habit *habit =
			intern_find(&habits->table, &keys->of[i], sizeof(keys->of[i]));

		if (habit && habit->rounds >= rounds && habit->long_count > habit->quick_count &&
		    (double)dur_ns * (double)(habit->long_count - 1) <
			    OUTSTANDING_FACTOR * (habit->long_ns - (double)dur_ns))
			return true;
	}
	return false;
}
