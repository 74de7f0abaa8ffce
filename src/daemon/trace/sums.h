/*
 * Counts what gets no record of its own in one recording. It never waits for anything but its own
 * lock, and its memory is bounded.
 *
 * Time is cut into stretches, whose records the writer appends to the trace. A stretch lasts a
 * thirty-second of the recording's age, so their number grows only with the logarithm of that. What
 * a long stretch has so far is offered every few seconds, to be kept beside the trace.
 */
#pragma once

#include "daemon/trace/encode.h"

struct sums;

enum sum_reason {
	SUM_QUICK,
	SUM_OVERFLOW,
	SUM_RECORDED, /* it only bears on the patterns and rates of the others */
};

struct sums *sums_new(const struct encoder *encoder);
void sums_free(struct sums *sums);

/* Both return whether sums_due_ns() has changed. */
bool sums_add_request(struct sums *sums, enum sum_reason reason,
		      const struct record_request *request, const struct record_result *result);
bool sums_add_span(struct sums *sums, enum sum_reason reason, const struct record_span *span);

/* What was summed within the span FLOW. It is then forgotten. */
struct record_inner sums_take_inner(struct sums *sums, uint64_t flow);

/* When sums_advance() has work, or INT64_MAX. */
int64_t sums_due_ns(const struct sums *sums);

/*
 * Ends the stretch if it is over, or if nothing CAN_KEEP its lines so far. Otherwise returns those,
 * for the caller to free.
 */
char *sums_advance(struct sums *sums, bool can_keep, size_t *length);

/* Ends the stretch at a mark, or with a TIME_NS of 0 at the recording's end. */
void sums_cut(struct sums *sums, int64_t time_ns);

/* Of the stretches that have ended. The second is like spool_take(), and adds to *REQUESTS. */
bool sums_have_lines(const struct sums *sums);
size_t sums_take(struct sums *sums, char *out, size_t enough, uint64_t *requests);
