/* A daemon's status as text, for `flowfs status` and for the log. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/words.h"

void status_print(FILE *out, const json_t *status);

/* "3 of 4 ranks entered MPI_File_write_all on /f; rank 2 did not. ...", of one of its
 * "collectives". */
struct words status_say_collective(const json_t *collective);
