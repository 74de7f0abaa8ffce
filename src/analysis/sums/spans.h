/*
 * Sums by span name. A span's requests include those of the spans within it, and a span within
 * another of its own name adds nothing but to the count.
 */
#pragma once

#include <stdio.h>
#include <sys/queue.h>

#include "analysis/sums/layers.h"
#include "analysis/sums/processes.h"
#include "base/intern.h"
#include "base/words.h"

#define SPANS_KEPT 5 /* of each name, in each order */
#define SPANS_PINNED 20

struct span_totals {
	double dur_ns;
	double cpu_ns;
	double request_ns; /* no more than each span's own length */
	double requests;
	double bytes_read;
	double bytes_written;
};

enum span_order {
	SPAN_SLOWEST,
	SPAN_MOST_WAITING,
	SPAN_ORDERS,
};

enum span_kind {
	SPAN_OWN,
	SPAN_FUNCTION,
	SPAN_LIBRARY,
	SPAN_KINDS,
};

/* Its key is the name, after a byte with its kind. */
struct span_name {
	json_t *name;
	json_t *comp; /* of the first */
	uint64_t count;
	int64_t max_ns;
	int64_t start_us;
	int64_t end_us;
	struct span_totals totals;
	struct span_node *kept[SPAN_ORDERS][SPANS_KEPT];
	struct span_name *merged; /* its counterpart, once its table is merged into another */
};

/* Where a library's call is counted. What lay within it goes there once it is summed. */
struct span_call {
	enum layer layer;
	double bytes;
	struct call_sum *sum;
	struct process_sum *process;
};

/* The outermost calls of libraries within a span. */
struct inner_calls {
	double count;
	double bytes;
	double dur_ns;
	double library_ns; /* their time outside requests */
};

/* One span. It is awaited until its record comes, and held until it is summed. */
struct span_node {
	struct hash_link link;
	TAILQ_ENTRY(span_node) queue;
	uint64_t mount;
	uint64_t flow;
	struct span_node *outer;
	struct span_name *name; /* null while it is awaited */
	json_t *host;
	char *line; /* its record, if that has values */
	struct span_totals totals;
	struct inner_sums *inner;
	struct span_call call; /* with no sum for any other span */
	struct inner_calls calls;
	int64_t ts_us;
	int32_t pid;
	int32_t tid;
	int32_t rank;
	uint32_t references;
	uint32_t unsummed; /* spans directly within it */
	bool is_findable;
	bool is_due; /* it waits only for those */
	bool is_open;
	bool has_open_inner;
};

struct span_queue {
	TAILQ_HEAD(, span_node) nodes;
	size_t count;
};

/* The spans of the records that the report lists first, the weightiest ahead. */
struct span_pins {
	struct span_pin {
		uint64_t record; /* span_pin_key() */
		int64_t weight;
		struct span_node *node;
	} pins[SPANS_PINNED];
	size_t count;
};

/* It must not move. */
struct span_sums {
	struct intern names;
	struct hash_table by_flow;
	struct span_queue awaited; /* the one that was named longest ago comes first */
	struct span_queue held;
	struct span_queue open; /* the first of those that never ended */
	uint64_t open_count;
	struct span_pins slowest;
	struct span_pins timeouts;
	json_t *host; /* the latest */
};

void span_sums_init(struct span_sums *spans);
void span_sums_free(struct span_sums *spans);

/* Takes records of every type. CALL is null but for a library's I/O. */
int span_sums_add(struct span_sums *spans, const struct entry *entry, const struct span_call *call);

/* Makes the sums whole, once all records of their mounts have come. */
int span_sums_finish(struct span_sums *spans);

/* The two must have seen different mounts. */
int span_sums_merge(struct span_sums *into, struct span_sums *from);

enum span_kind span_name_kind(const struct span_sums *spans, const struct span_name *name);
enum span_kind span_kind_of(const char *comp, const char *name);

static inline enum span_kind record_span_kind(const json_t *record)
{
	return span_kind_of(member_text(record, "comp"), member_text(record, "name"));
}

/* Sets "spans", "open_spans" and their counts, and "within" in "slowest" and "timeouts". */
int span_sums_report(struct span_sums *spans, json_t *report);
json_t *span_totals_json(const struct span_totals *totals);

/* spans_print.c. A record may be a span's, its timeout, or one that span_sums_report() made. */
bool record_is_of_span(const json_t *record);

/* " shard=3", or nothing. */
struct words words_span_values(const json_t *record);

/* "'load' shard=3". */
struct words words_span_name(const json_t *record);

/* " in 'load' shard=3 in 'epoch' n=2", or nothing. */
struct words words_within(const json_t *record);

/* "'load' shard=3 in 'epoch' n=2, rank 3, pid 42, host n01, flow 9". */
struct words words_span(const json_t *record);

void span_print_timeout(FILE *out, const json_t *record);
void spans_print_open(FILE *out, const json_t *report, size_t most);
void spans_print(FILE *out, const json_t *report, size_t most);
void spans_print_calls(FILE *out, const json_t *report, size_t most);
void spans_print_slowest(FILE *out, const json_t *report, size_t names);
