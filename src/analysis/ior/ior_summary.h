/* IOR's JSON summary, which is not always JSON. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

/* Gives an object with a list "tests". If the file is CUT short, that has what was complete. */
int ior_summary_load(const char *path, json_t **summary, bool *cut, struct error *error);
