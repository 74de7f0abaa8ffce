/*
 * Tells a store that stops from one that is slow. A rank, process, file or mount has the habit of
 * long requests if it makes them one after another, and few quick ones of the same operations.
 */
#pragma once

#include "analysis/reader/entry.h"
#include "base/clock.h"
#include "base/intern.h"

#define LONG_REQUEST_NS NS_PER_S

/* A request has stalled if it takes this long, and this many times what is usual. */
#define STALL_NS LONG_REQUEST_NS
#define STALL_FACTOR 50
#define SLOWEST_BYTES_PER_S (10 << 20) /* of a store that is working */

enum habit_holder {
	HABIT_OF_CALLER,
	HABIT_OF_FILE,
	HABIT_OF_MOUNT,
	HABIT_HOLDERS,
};

/* The habits that one request bears on. */
struct habit_keys {
	uint64_t of[HABIT_HOLDERS];
};

struct habits {
	struct intern table;
	uint64_t ops; /* those that had a long request */
};

/* Takes an op record. */
static inline bool request_is_long(const struct entry *entry)
{
	return entry->dur_ns >= LONG_REQUEST_NS && !entry->wait &&
	       entry->dur_ns / NS_PER_S >= (int64_t)(entry_bytes(entry) / SLOWEST_BYTES_PER_S);
}

void habits_init(struct habits *habits);
void habits_free(struct habits *habits);
struct habit_keys habit_keys_of(const struct entry *entry);

/* Takes op records and their sums. */
int habits_add(struct habits *habits, const struct entry *entry);

/* The two must have seen different mounts. */
int habits_merge(struct habits *into, const struct habits *from);

/* Whether a request of this length is one of a habit that has lasted for ROUNDS requests. */
bool habits_explain(struct habits *habits, const struct habit_keys *keys, int64_t dur_ns,
		    uint64_t rounds);
