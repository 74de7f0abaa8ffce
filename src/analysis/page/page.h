/* The report as one HTML page that works offline. */
#pragma once

#include "analysis/reader/traces.h"

/* REPORT is what report_build() made of the same set and filter. Reads the set again. */
int page_write(FILE *out, struct traces *traces, const struct filter *filter, const json_t *report,
	       struct error *error);
