/* What the requests of a file, a directory or a process add up to, and how lists are ranked. */
#pragma once

#include <math.h>

#include "base/intern.h"
#include "base/util.h"
#include "reader/entry.h"

/* Sums of time are doubles, which a damaged trace cannot overflow. */
struct totals {
	uint64_t requests;
	uint64_t bytes_read;
	uint64_t bytes_written;
	double dur_ns; /* with waits for locks, which none of the three parts has */
	double data_ns;
	double sync_ns;
	double meta_ns;
};

enum sort_measure {
	SORT_TIME,
	SORT_BYTES,
	SORT_REQUESTS,
	SORT_COUNT,
};

extern const char *const sort_names[SORT_COUNT];

/* A copy reads what it writes. */
static inline bool op_reads(int op)
{
	return op == OP_READ || op == OP_COPY_FILE_RANGE;
}

static inline bool op_syncs(int op)
{
	return op == OP_FSYNC || op == OP_FSYNCDIR;
}

static inline struct totals totals_of_request(const struct entry *entry, double dur_ns)
{
	bool is_data = entry_moves(entry) != MOVES_NOTHING;

	return (struct totals){
		.requests = 1,
		.bytes_read = op_reads(entry->op) ? entry_bytes(entry) : 0,
		.bytes_written = entry->op != OP_READ ? entry_bytes(entry) : 0,
		.dur_ns = dur_ns,
		.data_ns = is_data ? dur_ns : 0,
		.sync_ns = op_syncs(entry->op) ? dur_ns : 0,
		.meta_ns = is_data || op_syncs(entry->op) || entry->wait ? 0 : dur_ns,
	};
}

static inline void totals_merge(struct totals *into, const struct totals *from)
{
	into->requests += from->requests;
	into->bytes_read += from->bytes_read;
	into->bytes_written += from->bytes_written;
	into->dur_ns += from->dur_ns;
	into->data_ns += from->data_ns;
	into->sync_ns += from->sync_ns;
	into->meta_ns += from->meta_ns;
}

static inline json_t *whole_json(double value)
{
	return json_integer(llround(fmin(value, 0x1p62)));
}

static inline json_t *amount_json(uint64_t value)
{
	return json_integer((json_int_t)MIN(value, INT64_MAX));
}

/* Sets its keys in OBJECT, and returns that. */
json_t *totals_put(json_t *object, const struct totals *totals);

/*
 * The items of TABLE, which start with their totals, in a new array that ends with null: the
 * greatest first, and without those that have no request.
 */
void **totals_sorted(const struct intern *table, enum sort_measure measure);
