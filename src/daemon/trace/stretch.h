/* All that the sums of one stretch of time hold, and its records. */
#pragma once

#include "base/histogram.h"
#include "base/own_time.h"
#include "base/patterns.h"
#include "daemon/trace/cells.h"
#include "daemon/trace/encode.h"

#define MOST_SUMS 512 /* records of a stretch, besides those that its ranks add */

/* Of one operation's summed requests, whoever made them. */
struct spread {
	uint64_t count;
	uint64_t bytes;
	int64_t dur_ns;
	int64_t min_ns;
	int64_t max_ns;
	uint64_t latency[HISTOGRAM_BUCKETS / HISTOGRAM_COARSE];
};

struct stretch {
	int64_t not_before_ns; /* the mark that ended the stretch before, or 0 */
	struct intern cells;
	struct spread *spreads[OP_COUNT];

	/* These two also have the requests that got a record for their length. */
	struct rates rates;
	struct pattern patterns[2];
};

/* Each line follows how many requests it counts, and its line_tag. It starts zeroed. */
struct sum_lines {
	char *bytes;
	size_t length;
	size_t room;
};

/* Leaves it empty. */
void stretch_free(struct stretch *stretch);

/* Appends its records, or without memory nothing. */
bool stretch_encode(struct stretch *stretch, const struct encoder *encoder,
		    struct sum_lines *lines);
