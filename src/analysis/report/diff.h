/* Two reports compared, operation by operation. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/*
 * Returns {before, after, ops: {name: {before, after, change_percent, regressed}}, regressions}.
 * With a negative LIMIT_PERCENT nothing is a regression.
 */
json_t *diff_build(const json_t *before, const json_t *after, double limit_percent);
void diff_print(FILE *out, const json_t *diff);
