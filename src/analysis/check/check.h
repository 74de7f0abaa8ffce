/* Whether traces are whole and consistent, and what they cover. See docs/reading-traces.md. */
#pragma once

#include "analysis/reader/traces.h"

/* Makes the object that `check --json` prints. Reads the set once. */
int check_build(struct traces *traces, json_t **verdict, struct error *error);
void check_print(FILE *out, const json_t *verdict);
