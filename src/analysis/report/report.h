/* From traces to the object that `report --json` prints. docs/reports.md describes it. */
#pragma once

#include "analysis/reader/traces.h"
#include "analysis/sums/tallies.h"

/* Reads the set once, and again if it has marks, several runs or a long collective. Lists are
 * ranked and cut by MEASURE. */
int report_build(struct traces *traces, const struct filter *filter, enum sort_measure measure,
		 json_t **report, struct error *error);

enum report_length {
	REPORT_BRIEF,  /* for the end of a run */
	REPORT_NORMAL, /* two screens, unless much went wrong */
	REPORT_ALL,
};

/* Prints it within 80 columns. */
void report_print(FILE *out, const json_t *report, enum report_length length);
