/*
 * What this process's requests add up to since its start, by operation. Each thread counts in a
 * meter that is its alone, and that goes to a later thread with its counts when it ends.
 */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "base/util.h"
#include "flowfs/record.h"

#define METER_BUCKETS 16

struct meter_row {
	_Atomic uint64_t dur_ns;
	_Atomic uint64_t bytes;
	_Atomic uint64_t errors;
	_Atomic uint64_t buckets[METER_BUCKETS];
};

/* The longest duration in each bucket. */
extern const int64_t meter_bounds_ns[METER_BUCKETS];
extern _Thread_local struct meter_row *meter_own_rows;

/* The calling thread's rows, one for each operation. Null without memory. */
struct meter_row *meter_take(void);

/* With one writer, this needs no locked instruction. */
static inline void meter_raise(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

static inline void meter_add(enum op op, const struct record_result *result)
{
	struct meter_row *rows = meter_own_rows ?: meter_take();
	unsigned bucket = 0;

	if (!rows)
		return;
	while (result->dur_ns > meter_bounds_ns[bucket])
		bucket++;
	meter_raise(&rows[op].buckets[bucket], 1);
	meter_raise(&rows[op].dur_ns, MAX(result->dur_ns, 0));
	if (result->ret < 0)
		meter_raise(&rows[op].errors, 1);
	else
		meter_raise(&rows[op].bytes, result->ret);
}

/* The "ops" of control/metrics_text.h, for each operation that there has been. */
json_t *meter_to_json(void);
