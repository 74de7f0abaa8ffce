/* The tally of a record, and how lists of tallies are ranked and written. */
#pragma once

#include <math.h>

#include "analysis/reader/entry.h"
#include "base/intern.h"
#include "base/tally.h"

enum sort_measure {
	SORT_TIME,
	SORT_BYTES,
	SORT_REQUESTS,
	SORT_COUNT,
};

extern const char *const sort_names[SORT_COUNT];

/* Its times are given, since each caller has its own origin and limits. */
static inline struct tally tally_of_request(const struct entry *entry, int64_t start_ns,
					    int64_t dur_ns)
{
	bool is_data = entry_moves(entry) != MOVES_NOTHING;

	return (struct tally){
		.requests = (uint64_t)entry->count,
		.errors = entry->ret < 0 && !entry->unfinished ? (uint64_t)entry->count : 0,
		.bytes_read = op_reads(entry->op) ? entry_bytes(entry) : 0,
		.bytes_written = entry->op != OP_READ ? entry_bytes(entry) : 0,
		.dur_ns = (double)dur_ns,
		.data_ns = is_data ? (double)dur_ns : 0,
		.sync_ns = op_syncs(entry->op) ? (double)dur_ns : 0,
		.meta_ns = is_data || op_syncs(entry->op) || entry->wait ? 0 : (double)dur_ns,
		.io_ns = (double)MIN(MAX(entry->io_ns, 0), dur_ns),
		.max_ns = MIN(entry_longest_ns(entry), dur_ns),
		.first_ns = start_ns,
		.last_ns = start_ns + (entry->type == RECORD_SUM ? entry_length_ns(entry) : dur_ns),
	};
}

static inline json_t *whole_json(double value)
{
	return json_integer(llround(fmin(fmax(value, 0), 0x1p62)));
}

static inline json_t *amount_json(uint64_t value)
{
	return json_integer((json_int_t)MIN(value, INT64_MAX));
}

/* Sets its keys in OBJECT, and returns that. */
json_t *tally_put(json_t *object, const struct tally *totals);

/*
 * The items of TABLE, which start with their totals, in a new array that ends with null: the
 * greatest first, and without those that have no request.
 */
void **tallies_sorted(const struct intern *table, enum sort_measure measure);

/* Sets KEY of REPORT to the first MOST of those, and COUNT_KEY, if any, to their whole number. */
int tallies_report(const struct intern *table, enum sort_measure measure, size_t most,
		   json_t *(*describe)(const void *context, const void *item), const void *context,
		   json_t *report, const char *key, const char *count_key);
