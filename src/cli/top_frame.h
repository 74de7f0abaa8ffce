/* One frame of `flowfs top`, as harmless text. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* Shares ROWS among the lists, and shortens file names to COLUMNS. A tiny terminal may overflow. */
void top_frame_print(FILE *out, const json_t *status, size_t rows, size_t columns);
