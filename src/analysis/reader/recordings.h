/* The traces of a set by recording, which is one header's pieces and rescued file, and its gaps. */
#pragma once

#include "analysis/reader/outline.h"

/* Times are corrected. All traces that have no header make one, whose ABOUT is null. */
struct recording {
	const struct outline_trace **traces; /* in the order in which they were written */
	size_t count;
	const json_t *about;
	const char *host, *job, *step;
	int64_t start_us, end_us;
	bool has_ranks;
	int32_t lowest_rank, highest_rank, world_size;

	int64_t first_pieces; /* that are missing */
	int64_t middle_pieces;
	bool lacks_last_pieces;
	bool lacks_footer;
	int status;
	bool lacks_status; /* it ended by itself, and before its command was known to have */

	struct recording *next_of_run;
};

struct recordings {
	struct recording *list; /* by start */
	size_t count;
	const struct outline_trace **traces;
};

/* AHEAD_US has the clock offsets by host, and may be null. The result points into OUTLINE. */
int recordings_find(struct recordings *recordings, const struct outline *outline,
		    const json_t *ahead_us);
void recordings_free(struct recordings *recordings);

/* Says in REPORT's "partial" what was never recorded, and what is gone. */
void recordings_tell_part(const struct recordings *recordings, json_t *report);

/* Whether a trace with HEADER, which may be null, gets the op record of a slow or timeout record.
 */
bool recording_expects_answer(const json_t *header, const struct entry *wait);

/* The CATEGORY_BITs that a header's list NAMES; all if it is null. */
unsigned recording_categories(const json_t *names);
