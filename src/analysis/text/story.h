/* All that happened to the requests that a filter with "flow" selects, from open to late result. */
#pragma once

#include "analysis/reader/traces.h"

/* The result becomes the report's key "flows". -ENOENT if the set has no such request. */
int story_build(struct traces *traces, const struct filter *filter, json_t **stories,
		struct error *error);
void story_print(FILE *out, const json_t *stories);
