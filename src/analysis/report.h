/* From traces to the object that `report --json` prints. docs/reports.md describes it. */
#pragma once

#include "reader/traces.h"

/* Reads the set once. */
int report_build(struct traces *traces, const struct filter *filter, json_t **report,
		 struct error *error);

/* Prints it within 80 columns; if BRIEF, only what matters most. */
void report_print(FILE *out, const json_t *report, bool brief);
