/* The statistics of /proc as totals, and two sets of totals as values to plot. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define MOST_TOTALS 12

struct counter_totals {
	uint64_t of[MOST_TOTALS];
};

/* What a parser needs to find its part of a file. */
struct counter_key {
	dev_t device;
	const char *point;
};

struct counter_kind {
	const char *file;
	bool (*parse)(const char *text, const struct counter_key *key,
		      struct counter_totals *totals);
	const struct formula *formulas;
};

extern const struct counter_kind disk_counters, nfs_counters, pressure_counters;

typedef void counter_visitor(void *context, const char *name, double value, const char *unit);

/* Leaves out means of nothing, and whatever has gone backwards. */
void counters_compare(const struct counter_kind *kind, const struct counter_totals *before,
		      const struct counter_totals *after, int64_t dur_ns, counter_visitor *visit,
		      void *context);
