/* From what the spool holds, tagged lines in the order of their feeds, to what a file holds. */
#pragma once

#include "daemon/trace/feed.h"

#define BATCH_BYTES (128 * KIB) /* of tagged lines, in a full batch */
#define BATCH_GROWTH ((size_t)TRACE_CALLERS * ENCODE_PROCESS_MAX)

/*
 * Writes the lines of TAGGED to OUT, and returns their length, at most BATCH_GROWTH more than
 * LENGTH. Adds them to COUNTS. A caller that the present file lacks gets its process record before
 * its first line, so a file names the processes that it tells of, and no dead ones.
 */
size_t batch_compose(struct feeds *feeds, char *out, const char *tagged, size_t length,
		     struct record_totals *counts);
