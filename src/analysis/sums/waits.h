/* The collective calls that took long, of which a second reading takes the attendance. */
#pragma once

#include "analysis/reader/calls.h"
#include "base/intern.h"

/* One rank's call. */
struct wait {
	json_t *record; /* a slow or timeout record if it has one, or else its open span */
	uint64_t mount;
	uint64_t flow;
	int32_t pid;
	int64_t start_us;
	int64_t end_us; /* or when it was last seen to go on */
	bool has_ended;
};

struct waits {
	struct intern latest; /* of struct wait, by thread and layer */
	struct intern ended;  /* a limited number, by mount and flow */

	/* A span's record can come a few lines before its slow record. */
	struct wait_end {
		uint64_t mount;
		uint64_t flow;
		int64_t end_us;
	} recent[1024];
};

/* WAITS must start zeroed. */
void waits_init(struct waits *waits);
void waits_free(struct waits *waits);

/* Takes the span, slow and timeout records of libraries' I/O. */
int waits_add(struct waits *waits, const struct entry *entry);

/* The two must have seen different mounts. */
int waits_merge(struct waits *into, const struct waits *from);

/* Most calls of HDF5 do not say. */
static inline bool entry_may_be_collective(const struct entry *entry)
{
	return entry->call_file && entry->rank >= 0 &&
	       (entry->call_ranks || entry->call_collective > 0 ||
		(entry->call_collective < 0 && entry_layer(entry) == LAYER_HDF5));
}

/* Of a slow or timeout record; 0 for any other. */
static inline int64_t record_age_us(const json_t *record)
{
	return MIN(MAX(member_integer(record, "age_ns"), 0), FIELD_EXACT_MAX) / 1000;
}

/* When a call or request ended, or was last seen to go on. */
static inline int64_t entry_seen_us(const struct entry *entry)
{
	return entry->ts_us + MAX(entry->dur_ns / 1000, record_age_us(entry->json));
}
