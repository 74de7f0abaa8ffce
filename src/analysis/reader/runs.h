/* Which recordings are of one run, as those of a launch's hosts are. */
#pragma once

#include "analysis/reader/recordings.h"

struct run {
	struct recording *recordings; /* linked, by start */
	struct recording *last;
	size_t trace_count;
	size_t hosts;
	const char *job, *step;
	int64_t start_us, end_us;
	int32_t world_size;
	bool is_open; /* the end of one of its recordings is missing */
};

struct runs_found {
	struct run *list; /* by start */
	size_t count;
	struct recordings recordings;
};

/* As recordings_find(). */
int runs_find(struct runs_found *runs, const struct outline *outline, const json_t *ahead_us);
void runs_free(struct runs_found *runs);
