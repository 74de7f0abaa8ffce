/*
 * The one meaning of a rate, which is the benchmarks'.
 *
 * Bandwidth is IOR's: a direction's bytes over the time in which some file that moved data that way
 * was between its open and its close, with its syncs, and less its pauses. An operation's rate is
 * mdtest's: its count over the time from its first start to its last end, less the gaps in which
 * the job did something else or nothing.
 */
#pragma once

#include "analysis/sums/spells.h"
#include "analysis/sums/tallies.h"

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

/* ONE is the tally of the request ENTRY. Its times are from 0 to 2^61. */
int rates_add(struct rates *rates, struct rate_handles *handles, const struct entry *entry,
	      const struct tally *one);
int rates_merge(struct rates *into, const struct rates *from);

/* Comes after the last addition, and before all that follows. It may be called again. */
int rates_finish(struct rates *rates);

/* The own time of OP, which may be ENTRY_ABSENT. */
const struct spells *rates_of_op(const struct rates *rates, int op);

/*
 * Sets "read_bytes_per_s" and "write_bytes_per_s", and the times that they are over, "reading_ns"
 * and "writing_ns". Returns OBJECT.
 */
json_t *rates_put(json_t *object, const struct rates *rates);
json_t *bandwidth_put(json_t *object, enum io_direction direction, double bytes, int64_t own_ns);

/* Sets "active_ns", "per_s" and "bytes_per_s" of the operation with those TOTALS. Returns OBJECT.
 */
json_t *rates_put_op(json_t *object, const struct rates *rates, int op, const struct tally *totals);

json_t *per_second_json(double count, double ns);

/* Whether the time of OP is always DIRECTION's. */
static inline bool op_serves(int op, enum io_direction direction)
{
	if (direction == DIRECTION_READ)
		return op_reads(op);
	return op == OP_WRITE || op == OP_COPY_FILE_RANGE || op == OP_FSYNC;
}
