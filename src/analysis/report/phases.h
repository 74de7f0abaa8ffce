/* A run broken down by its marks, or else by its commands and what they did. */
#pragma once

#include "analysis/sums/summary.h"

/* Sets the report's keys "phases" and "phases_by". Reads the set again if the report has marks. */
int phases_add(json_t *report, struct summary *summary, struct traces *traces,
	       const struct filter *filter, struct error *error);

/* The rest is what the files of phases share. */

/* Of TOTALS, only the requests, their bytes and DUR_NS count. It still lacks its rates. */
json_t *phase_json(const char *name, int64_t start_us, int64_t end_us, double active_ns,
		   const struct tally *totals);
void phase_put_op(json_t *phase, int op, uint64_t count, int64_t own_ns);

/* Adds to LIST the phases of a run without marks, unless there is only one. */
int phases_infer(const struct summary *summary, json_t *list);

/* Processes that ran together, as the ranks of one mpirun do. */
struct launch {
	int64_t first_ns;
	const char *command;
};

/*
 * Returns how many there are, in order, in a new array. Where commands do not simply follow one
 * another, as in a build, there is one with an empty name.
 */
int launches_find(const struct processes *processes, struct launch **launches);
