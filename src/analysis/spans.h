/*
 * Sums by span name. A span's requests include those of the spans within it, and a span within
 * another of its own name adds nothing but to the count.
 */
#pragma once

#include <stdio.h>
#include <sys/queue.h>

#include "analysis/words.h"
#include "base/intern.h"
#include "reader/entry.h"

#define SPANS_KEPT 5 /* of each name, in each order */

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

/* Its key is the name, after an 'f' for a function or an 's' for any other span. */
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

/* It must not move. */
struct spans {
	struct intern names;
	struct hash_table by_flow;
	struct span_queue awaited; /* the one that was named longest ago comes first */
	struct span_queue held;
	struct span_queue open; /* the first of those that never ended */
	uint64_t open_count;
	json_t *host; /* the latest */
};

void spans_init(struct spans *spans);
void spans_free(struct spans *spans);

/* Takes records of every type. */
int spans_add(struct spans *spans, const struct entry *entry);

/* Makes the sums whole, once all records of their mounts have come. */
int spans_finish(struct spans *spans);

/* The two must have seen different mounts. */
int spans_merge(struct spans *into, struct spans *from);

bool span_name_is_function(const struct spans *spans, const struct span_name *name);

/* spans_report.c: sets "spans", "open_spans" and their counts. */
int spans_report(struct spans *spans, json_t *report);
json_t *span_totals_json(const struct span_totals *totals);

/* spans_print.c. A record may be a span's, its timeout, or one that spans_report() made. */
bool record_is_of_span(const json_t *record);

/* "'load' shard=3". */
struct words words_span_name(const json_t *record);

/* "'load' shard=3, rank 3, pid 42, host n01, flow 9, in 'epoch' n=2". */
struct words words_span(const json_t *record);

void span_print_timeout(FILE *out, const json_t *record);
void spans_print_open(FILE *out, const json_t *report, size_t most);
void spans_print(FILE *out, const json_t *report, bool brief);
