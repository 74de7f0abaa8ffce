#pragma once

#include <stdio.h>

#include "base/util.h"

/* Prints LABEL, then the text, made printable and folded at 80 columns under its own start. */
void paragraph_print(FILE *out, const char *label, const char *format, ...) PRINTF_LIKE(3, 4);
