/* The parts of the report that need more than one kind of sum. */
#pragma once

#include "analysis/sums/summary.h"

/* Adds "overhead_ns" and "overhead" to REPORT. */
void overhead_report(struct summary *summary, json_t *report);

/* Sets "processes", "commands", their counts, and "job". Needs the report's overhead. */
int processes_report(const struct summary *summary, enum sort_measure measure, json_t *report);

/* Sets "runs". SUMMARY is the whole set's; a set of several runs is read again. */
int runs_report(struct traces *traces, const struct filter *filter, const struct summary *summary,
		json_t *report, struct error *error);

/* Once the report has "partial", these take back what the missing records could overturn. */
void overhead_qualify(json_t *report);
void processes_qualify(json_t *report);

/* summed.c. Sets "summed" if the set has sums, and takes out what they cannot tell. Comes last. */
void summed_report(const struct summary *summary, json_t *report);
