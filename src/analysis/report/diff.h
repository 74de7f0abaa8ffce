/* Two sides compared, each of one run or several. docs/comparing.md has the rules. */
#pragma once

#include <stdio.h>

#include "analysis/reader/traces.h"

/*
 * Makes {repetitions, runs, commands, requests, warnings}. A repetition is what the comparison
 * needs of a report, about one run of each different command. REQUESTS is the sum over all of them.
 */
int diff_read_side(struct traces *traces, const struct filter *filter, json_t **side,
		   struct error *error);

/* Returns what `diff --json` prints. With a negative LIMIT_PERCENT nothing is a regression. */
json_t *diff_build(const json_t *before, const json_t *after, double limit_percent);
void diff_print(FILE *out, const json_t *diff);
