/* The rates of base/own_time.h, from records and into a report. */
#pragma once

#include "analysis/sums/tallies.h"
#include "base/own_time.h"

/* Takes an op or sum record, whose tally is ONE. A sum's time is in its spread, and so is any
 * request's in a trace that HAS_SUMS from its header on. */
int rates_add(struct rates *rates, struct rate_handles *handles, const struct entry *entry,
	      const struct tally *one, bool has_sums);

/* Takes a spread record that starts at START_NS. */
int rates_add_spread(struct rates *rates, const struct entry *entry, int64_t start_ns);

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
