/* Which functions of an instrumented program were called, and what they asked of the store. */
#pragma once

#include "analysis/sums/spans.h"

struct functions {
	struct span_sums spans;
	struct intern known; /* by name */
};

void functions_init(struct functions *functions);
void functions_free(struct functions *functions);

/* Takes records of every type. */
int functions_add(struct functions *functions, const struct entry *entry);

/* Sets the verdict's "functions", and puts facts in place of the guesses in its "ior_posix". */
int functions_report(struct functions *functions, json_t *verdict);
void functions_print(FILE *out, const json_t *verdict);
