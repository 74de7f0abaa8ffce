/* What outlasts the reading: the sums by name, and the single spans that the report shows. */
#include "analysis/sums/span_tree.h"

void span_totals_add(struct span_totals *into, const struct span_totals *from, double sign)
{
	into->dur_ns += sign * from->dur_ns;
	into->cpu_ns += sign * from->cpu_ns;
	into->request_ns += sign * from->request_ns;
	into->requests += sign * from->requests;
	into->bytes_read += sign * from->bytes_read;
	into->bytes_written += sign * from->bytes_written;
}

struct span_node *span_node_ref(struct span_node *node)
{
	node->references++;
	return node;
}

void span_node_unref(struct span_node *node)
{
	while (node && --node->references == 0) {
		struct span_node *outer = node->outer;

		json_decref(node->host);
		free(node->line);
		free(node->inner);
		free(node);
		node = outer;
	}
}

static double measure(const struct span_node *node, enum span_order order)
{
	return order == SPAN_SLOWEST ? node->totals.dur_ns : node->totals.request_ns;
}

void span_name_consider(struct span_name *name, enum span_order order, struct span_node *node)
{
	struct span_node **kept = name->kept[order];
	size_t at = SPANS_KEPT;

	while (at > 0 && measure(node, order) > (kept[at - 1] ? measure(kept[at - 1], order) : 0))
		at--;
	if (at == SPANS_KEPT)
		return;
	span_node_unref(kept[SPANS_KEPT - 1]);
	memmove(&kept[at + 1], &kept[at], (SPANS_KEPT - 1 - at) * sizeof(void *));
	kept[at] = span_node_ref(node);
}

struct span_name *span_sums_name(struct span_sums *spans, const struct entry *entry)
{
	char key[4 * SPAN_NAME_MAX];
	size_t length = strnlen(entry->name ?: "", sizeof(key) - 1);

	key[0] = (char)span_kind_of(entry->comp, entry->name);
	memcpy(key + 1, entry->name ?: "", length);

	struct span_name *name = intern_get(&spans->names, key, length + 1);
	if (name && !name->name) {
		name->name = json_string(entry->name ?: "");
		name->comp = json_string(entry->comp ?: "");
	}
	return name && name->name && name->comp ? name : NULL;
}

void span_name_count(struct span_name *name, uint64_t count, int64_t max_ns, int64_t start_us,
		     int64_t end_us)
{
	name->start_us = name->count ? MIN(name->start_us, start_us) : start_us;
	name->end_us = MAX(name->end_us, end_us);
	name->max_ns = MAX(name->max_ns, max_ns);
	name->count += count;
}

static void keep_pin(struct span_pins *pins, struct span_pin pin)
{
	size_t at = pins->count;

	if (at == SPANS_PINNED) {
		if (pin.weight <= pins->pins[--at].weight)
			return;
		span_node_unref(pins->pins[at].node);
	} else {
		pins->count++;
	}
	for (; at > 0 && pin.weight > pins->pins[at - 1].weight; at--)
		pins->pins[at] = pins->pins[at - 1];
	pins->pins[at] = pin;
	span_node_ref(pin.node);
}

uint64_t span_pin_key(const char *host, uint64_t flow, int64_t ts_us)
{
	return hash_bytes(hash_mix(hash_mix(0, flow), ts_us), host, strlen(host));
}

void span_sums_pin(struct span_pins *pins, const struct entry *entry, int64_t weight,
		   struct span_node *node)
{
	if (pins->count < SPANS_PINNED || weight > pins->pins[SPANS_PINNED - 1].weight)
		keep_pin(pins,
			 (struct span_pin){span_pin_key(entry->host, entry->flow, entry->ts_us),
					   weight, node});
}

static void free_pins(struct span_pins *pins)
{
	while (pins->count > 0)
		span_node_unref(pins->pins[--pins->count].node);
}

/* Lets a span and those around it outlast the table of names that they came with. */
static struct span_node *adopt(struct span_node *node)
{
	for (struct span_node *at = node; at && at->name && at->name->merged; at = at->outer)
		at->name = at->name->merged;
	return node;
}

static void merge_pins(struct span_pins *into, const struct span_pins *from)
{
	for (size_t i = 0; i < from->count; i++) {
		adopt(from->pins[i].node);
		keep_pin(into, from->pins[i]);
	}
}

int span_sums_merge(struct span_sums *into, struct span_sums *from)
{
	if (span_sums_finish(from) < 0)
		return -ENOMEM;
	for (size_t i = 0; i < from->names.count; i++) {
		struct span_name *part = intern_at(&from->names, i);

		part->merged = intern_counterpart(&into->names, &from->names, i);
		if (!part->merged)
			return -ENOMEM;
	}
	for (size_t i = 0; i < from->names.count; i++) {
		struct span_name *part = intern_at(&from->names, i), *name = part->merged;

		if (!name->name) {
			name->name = json_incref(part->name);
			name->comp = json_incref(part->comp);
		}
		span_name_count(name, part->count, part->max_ns, part->start_us, part->end_us);
		span_totals_add(&name->totals, &part->totals, 1);
		for (enum span_order order = 0; order < SPAN_ORDERS; order++)
			for (size_t k = 0; k < SPANS_KEPT && part->kept[order][k]; k++)
				span_name_consider(name, order, adopt(part->kept[order][k]));
	}
	merge_pins(&into->slowest, &from->slowest);
	merge_pins(&into->timeouts, &from->timeouts);
	into->open_count += from->open_count;
	while (from->open.count > 0 && into->open.count < SPANS_MOST_OPEN)
		span_enqueue(&into->open, adopt(span_dequeue_first(&from->open)));
	return 0;
}

enum span_kind span_kind_of(const char *comp, const char *name)
{
	if (comp && strcmp(comp, "function") == 0)
		return SPAN_FUNCTION;
	return layer_of(comp, name) == LAYER_NONE ? SPAN_OWN : SPAN_LIBRARY;
}

enum span_kind span_name_kind(const struct span_sums *spans, const struct span_name *name)
{
	return (enum span_kind)intern_key(&spans->names, name, NULL)[0];
}

void span_sums_init(struct span_sums *spans)
{
	*spans = (struct span_sums){.names = INTERN_OF(struct span_name)};
	TAILQ_INIT(&spans->awaited.nodes);
	TAILQ_INIT(&spans->held.nodes);
	TAILQ_INIT(&spans->open.nodes);
}

void span_sums_free(struct span_sums *spans)
{
	span_sums_finish(spans);
	while (spans->open.count > 0)
		span_node_unref(span_dequeue_first(&spans->open));
	for (size_t i = 0; i < spans->names.count; i++) {
		struct span_name *name = intern_at(&spans->names, i);

		json_decref(name->name);
		json_decref(name->comp);
		for (enum span_order order = 0; order < SPAN_ORDERS; order++)
			for (size_t k = 0; k < SPANS_KEPT; k++)
				span_node_unref(name->kept[order][k]);
	}
	free_pins(&spans->slowest);
	free_pins(&spans->timeouts);
	intern_free(&spans->names);
	hash_destroy(&spans->by_flow);
	json_decref(spans->host);
}
