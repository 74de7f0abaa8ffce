/* From traces to the object that `report --json` prints. docs/reports.md describes it. */
#pragma once

#include "analysis/totals.h"
#include "reader/traces.h"

/* Reads the set once, and again if it has marks. Lists are ranked and cut by MEASURE. */
int report_build(struct traces *traces, const struct filter *filter, enum sort_measure measure,
		 json_t **report, struct error *error);

/* Prints it within 80 columns; if BRIEF, only what matters most. */
void report_print(FILE *out, const json_t *report, bool brief);
