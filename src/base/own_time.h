/*
 * The one meaning of a rate, which is the benchmarks'.
 *
 * Bandwidth is IOR's: a direction's bytes over the time in which some file that moved data that way
 * was between its open and its close, with its syncs, and less its pauses. An operation's rate is
 * mdtest's: its count over the time from its first start to its last end, less the gaps in which
 * the job did something else or nothing.
 */
#pragma once

#include "base/spells.h"
#include "base/tally.h"
#include "flowfs/ops.h"

enum io_direction {
	DIRECTION_READ,
	DIRECTION_WRITE,
	DIRECTIONS
};

/* Starts zeroed. */
struct rates {
	double bytes[DIRECTIONS];
	struct spells directions[DIRECTIONS];
	struct spells ops[OP_COUNT + 1]; /* the last is for those of a later release */
	bool is_finished;
};

/* What is known of open files. Any number of rates may share one. Starts zeroed. */
struct rate_handles {
	struct rate_handle *slots;
};

void rates_free(struct rates *rates);
void rate_handles_free(struct rate_handles *handles);

/*
 * ONE is the tally of a request, with times from 0 to 2^61. OPENING tells its open file from all
 * others, or is 0.
 */
int rates_note(struct rates *rates, struct rate_handles *handles, int op, uint64_t opening,
	       const struct tally *one);
int rates_merge(struct rates *into, const struct rates *from);

/* Comes after the last addition, and before all that follows. It may be called again. */
int rates_finish(struct rates *rates);

/* The own time of OP, which is negative if it is unknown. */
const struct spells *rates_of_op(const struct rates *rates, int op);

/* Whether the time of OP is always DIRECTION's. */
static inline bool op_serves(int op, enum io_direction direction)
{
	if (direction == DIRECTION_READ)
		return op_reads(op);
	return op == OP_WRITE || op == OP_COPY_FILE_RANGE || op == OP_FSYNC;
}
