/* What the files behind spans.h share. */
#pragma once

#include "analysis/sums/spans.h"

#define SPANS_MOST_OPEN 10000

static inline void span_enqueue(struct span_queue *queue, struct span_node *node)
{
	TAILQ_INSERT_TAIL(&queue->nodes, node, queue);
	queue->count++;
}

static inline struct span_node *span_dequeue(struct span_queue *queue, struct span_node *node)
{
	TAILQ_REMOVE(&queue->nodes, node, queue);
	queue->count--;
	return node;
}

static inline struct span_node *span_dequeue_first(struct span_queue *queue)
{
	return span_dequeue(queue, TAILQ_FIRST(&queue->nodes));
}

struct span_node *span_node_ref(struct span_node *node);
void span_node_unref(struct span_node *node);

void span_totals_add(struct span_totals *into, const struct span_totals *from, double sign);

/* The name of a span record. Null without memory. */
struct span_name *span_sums_name(struct span_sums *spans, const struct entry *entry);
void span_name_count(struct span_name *name, uint64_t count, int64_t max_ns, int64_t start_us,
		     int64_t end_us);

/* Keeps a summed span if it is among the first of its name in that order. */
void span_name_consider(struct span_name *name, enum span_order order, struct span_node *node);

/* Keeps NODE as the span of that record, if its WEIGHT is among the greatest. */
void span_sums_pin(struct span_pins *pins, const struct entry *entry, int64_t weight,
		   struct span_node *node);
uint64_t span_pin_key(const char *host, uint64_t flow, int64_t ts_us);
