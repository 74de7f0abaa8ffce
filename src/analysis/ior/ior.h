/* IOR's own figures beside the trace's, phase by phase. */
#pragma once

#include "analysis/reader/traces.h"

/* PATH is IOR's JSON summary. The result becomes the report's key "ior". */
int ior_compare(const char *path, struct traces *traces, const struct filter *filter,
		json_t **comparison, struct error *error);
void ior_print(FILE *out, const json_t *comparison);
