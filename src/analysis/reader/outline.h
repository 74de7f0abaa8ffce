/* What the opening pass learns of a set: its traces, and the jobs and ranks that they saw. */
#pragma once

#include "analysis/reader/traces.h"
#include "base/intern.h"

/* One host's share of one trace. Times are by that host's clock, and 0 if unknown. */
struct outline_trace {
	char host[256];
	uint64_t id; /* as in an entry */
	uint64_t mount;
	uint32_t source;
	int64_t start_us;
	int64_t end_us;
	int64_t seen_us; /* its latest record but those of op, span and thread */
	uint64_t dropped;
	uint64_t overflowed; /* of those, the ones that sums count */
	char job[128], step[32];
	bool has_layouts;
	bool has_ranks;
	int32_t lowest_rank, highest_rank, world_size; /* if it has ranks */
	bool is_whole; /* it was to record all of its mount's life */

	/* Of its header. FILE is null without one. */
	const char *file;
	uint64_t line_number;
	uint64_t identity;
	bool is_rescued;
	bool is_rotated;
	int64_t piece; /* 0 if it is none, or its number is unknown */
	json_t *about; /* the keys that say what ran and what was recorded, if they are on */

	/* Of its footer. */
	bool has_footer;
	bool is_continued; /* in another piece */
	bool is_stopped;   /* before the mount's end */
	int status;
	uint64_t absent_ops; /* that it counts, and the file lacks */
};

struct outline_caller {
	char job[128];
	uint64_t host; /* a hash */
	uint64_t mount;
	int32_t rank;
	int32_t world_size;
};

struct outline {
	struct intern traces; /* in the order of the set */
	struct intern callers;
	uint64_t headed_trace; /* the latest that had a header */
};

struct outline *outline_new(void);
void outline_free(struct outline *outline);
int outline_add(void *context, const struct entry *entry);
extern const struct sharing outline_sharing;
