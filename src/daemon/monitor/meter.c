#include "daemon/monitor/meter.h"

#include <pthread.h>

#include "base/clock.h"

struct meter {
	struct meter *next;
	atomic_bool taken;
	struct meter_row rows[OP_COUNT];
};

const int64_t meter_bounds_ns[METER_BUCKETS] = {
	10 * NS_PER_US, 30 * NS_PER_US, 100 * NS_PER_US, 300 * NS_PER_US, NS_PER_MS, 3 * NS_PER_MS,
	10 * NS_PER_MS, 30 * NS_PER_MS, 100 * NS_PER_MS, 300 * NS_PER_MS, NS_PER_S,  3 * NS_PER_S,
	10 * NS_PER_S,  30 * NS_PER_S,  100 * NS_PER_S,  INT64_MAX,
};

_Thread_local struct meter_row *meter_own_rows;

static struct meter *_Atomic meters; /* the list only grows, at its head */
static pthread_key_t owner_key;
static bool has_key;

static void give_back(void *meter)
{
	meter_own_rows = NULL;
	((struct meter *)meter)->taken = false;
}

static void make_key(void)
{
	has_key = pthread_key_create(&owner_key, give_back) == 0;
}

static struct meter *make_meter(void)
{
	struct meter *meter = calloc(1, sizeof(*meter));

	if (!meter)
		return NULL;
	meter->taken = true;
	do
		meter->next = meters;
	while (!atomic_compare_exchange_weak(&meters, &(struct meter *){meter->next}, meter));
	return meter;
}

struct meter_row *meter_take(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct meter *meter = meters;

	while (meter && atomic_exchange(&meter->taken, true))
		meter = meter->next;
	meter = meter ?: make_meter();
	if (!meter)
		return NULL;
	pthread_once(&once, make_key);
	if (has_key)
		pthread_setspecific(owner_key, meter);
	meter_own_rows = meter->rows;
	return meter_own_rows;
}

/* Null if there has been none. The count is that of the buckets, so that the two always agree. */
static json_t *op_to_json(enum op op)
{
	uint64_t counts[METER_BUCKETS] = {0};
	uint64_t requests = 0, errors = 0, bytes = 0;
	double dur_ns = 0;

	for (const struct meter *meter = meters; meter; meter = meter->next) {
		const struct meter_row *row = &meter->rows[op];

		dur_ns += (double)row->dur_ns;
		bytes += row->bytes;
		errors += row->errors;
		for (int i = 0; i < METER_BUCKETS; i++)
			counts[i] += row->buckets[i];
	}

	json_t *buckets = json_array();
	for (int i = 0; i < METER_BUCKETS; i++) {
		requests += counts[i];
		if (i < METER_BUCKETS - 1)
			json_array_append_new(buckets,
					      json_pack("{s:f,s:I}", "seconds",
							(double)meter_bounds_ns[i] / NS_PER_S,
							"requests", (json_int_t)requests));
	}
	if (requests == 0) {
		json_decref(buckets);
		return NULL;
	}
	return json_pack("{s:s,s:I,s:I,s:o*,s:f,s:o}", "op", op_table[op].name, "requests",
			 (json_int_t)requests, "errors", (json_int_t)errors, "bytes",
			 op_table[op].moves ? json_integer((json_int_t)bytes) : NULL, "seconds",
			 dur_ns / NS_PER_S, "buckets", buckets);
}

json_t *meter_to_json(void)
{
	json_t *ops = json_array();

	for (int op = 0; op < OP_COUNT; op++)
		json_array_append_new(ops, op_to_json(op));
	return ops;
}
