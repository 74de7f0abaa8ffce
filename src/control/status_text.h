/* A daemon's status as text, for `flowfs status` and for the log. */
#pragma once

#include <jansson.h>
#include <stdio.h>

void status_print(FILE *out, const json_t *status);
