/* A run broken down by its marks. */
#pragma once

#include "reader/traces.h"

/* Sets the report's key "phases". Reads the set again if the report has marks. */
int phases_add(json_t *report, struct traces *traces, const struct filter *filter,
	       struct error *error);
