/* What requests add up to, in the daemon and in the readers: by operation, file, caller or time. */
#pragma once

#include "base/histogram.h"
#include "base/util.h"

/* Sums of time are doubles, which a damaged trace cannot overflow. It starts as zeros. */
struct tally {
	uint64_t requests;
	uint64_t errors;
	uint64_t bytes_read;
	uint64_t bytes_written;
	double dur_ns; /* with waits for locks, which none of the next three has */
	double data_ns;
	double sync_ns;
	double meta_ns;
	double io_ns; /* in the store's own calls */
	int64_t max_ns;
	int64_t first_ns; /* the earliest start, and the latest end */
	int64_t last_ns;
	struct histogram *latency; /* where its owner wants one */
};

/* If INTO has a histogram, FROM has one too or is a single request. */
static inline void tally_merge(struct tally *into, const struct tally *from)
{
	if (from->requests) {
		into->first_ns =
			into->requests ? MIN(into->first_ns, from->first_ns) : from->first_ns;
		into->last_ns = MAX(into->last_ns, from->last_ns);
		into->max_ns = MAX(into->max_ns, from->max_ns);
	}
	if (into->latency && from->latency)
		histogram_merge(into->latency, from->latency);
	else if (into->latency && from->requests)
		histogram_add(into->latency, from->max_ns);
	into->requests += from->requests;
	into->errors += from->errors;
	into->bytes_read += from->bytes_read;
	into->bytes_written += from->bytes_written;
	into->dur_ns += from->dur_ns;
	into->data_ns += from->data_ns;
	into->sync_ns += from->sync_ns;
	into->meta_ns += from->meta_ns;
	into->io_ns += from->io_ns;
}

/* Of requests of one operation. A copy's bytes are both read and written, and count once. */
static inline uint64_t tally_op_bytes(const struct tally *tally)
{
	return MAX(tally->bytes_read, tally->bytes_written);
}
