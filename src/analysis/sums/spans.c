/*
 * A span's record follows those of its requests and inner spans, but only roughly, since different
 * threads write them. So a span is held for a while before it is summed and handed to the one
 * around it. Memory is bounded by the two queues.
 */
#include "analysis/sums/span_tree.h"

#include "analysis/sums/tallies.h"
#include "base/clock.h"

#define MOST_HELD (1 << 17)    /* more than a daemon writes while a request's record waits */
#define MOST_AWAITED (1 << 17) /* beyond it, records are missing from the trace */

/* What the spans within one have added to each name, in the order of the names' numbers. */
struct inner_sums {
	size_t count;
	size_t room;
	struct inner_sum {
		size_t name;
		struct span_totals totals;
	} sums[];
};

/* Adds one that is zero if there is none. Null without memory. */
static struct span_totals *inner_sum(struct inner_sums **list, size_t name)
{
	struct inner_sums *inner = *list;
	size_t count = inner ? inner->count : 0, low = 0;

	for (size_t high = count; low < high;) {
		size_t middle = (low + high) / 2;

		if (inner->sums[middle].name == name)
			return &inner->sums[middle].totals;
		if (inner->sums[middle].name < name)
			low = middle + 1;
		else
			high = middle;
	}
	if (!inner || count == inner->room) {
		size_t room = MAX(2 * count, 2);

		inner = realloc(inner, sizeof(*inner) + room * sizeof(*inner->sums));
		if (!inner)
			return NULL;
		inner->room = room;
		*list = inner;
	}
	memmove(&inner->sums[low + 1], &inner->sums[low], (count - low) * sizeof(*inner->sums));
	inner->sums[low] = (struct inner_sum){.name = name};
	inner->count = count + 1;
	return &inner->sums[low].totals;
}

static void hide(struct span_sums *spans, struct span_node *node)
{
	if (node->is_findable)
		hash_remove(&spans->by_flow, &node->link);
	node->is_findable = false;
}

static void forget_awaited(struct span_sums *spans)
{
	struct span_node *node = span_dequeue_first(&spans->awaited);

	hide(spans, node);
	span_node_unref(node);
}

static struct span_node *node_of(struct span_sums *spans, uint64_t mount, uint64_t flow)
{
	uint64_t hash = hash_mix(mount, flow);

	if (!spans->by_flow.buckets && hash_init(&spans->by_flow) < 0)
		return NULL;
	for (struct hash_link *at = hash_first(&spans->by_flow, hash); at; at = hash_next(at)) {
		struct span_node *node = CONTAINER_OF(at, struct span_node, link);

		if (node->mount != mount || node->flow != flow)
			continue;
		if (!node->name)
			span_enqueue(&spans->awaited, span_dequeue(&spans->awaited, node));
		return node;
	}
	if (spans->awaited.count >= MOST_AWAITED)
		forget_awaited(spans);

	struct span_node *node = malloc(sizeof(*node));
	if (!node)
		return NULL;
	*node = (struct span_node){
		.mount = mount, .flow = flow, .references = 1, .is_findable = true};
	hash_insert(&spans->by_flow, &node->link, hash);
	span_enqueue(&spans->awaited, node);
	return node;
}

static int hand_over(struct span_node *node, struct span_node *outer)
{
	struct span_totals requests = node->totals;

	requests.dur_ns = requests.cpu_ns = 0;
	span_totals_add(&outer->totals, &requests, 1);
	if (node->inner && (!outer->inner || node->inner->count > outer->inner->count)) {
		struct inner_sums *shorter = outer->inner;

		outer->inner = node->inner;
		node->inner = shorter;
	}
	for (size_t i = 0; node->inner && i < node->inner->count; i++) {
		struct span_totals *sum = inner_sum(&outer->inner, node->inner->sums[i].name);

		if (!sum)
			return -ENOMEM;
		span_totals_add(sum, &node->inner->sums[i].totals, 1);
	}
	return 0;
}

/* Returns what NODE is to the span around it. */
static struct inner_calls sum_up_call(const struct span_node *node)
{
	const struct span_totals *totals = &node->totals;
	const struct inner_calls *inner = &node->calls;
	struct call_sum *sum = node->call.sum;
	double library_ns = totals->dur_ns - totals->request_ns;

	if (node->outer && node->outer->call.layer == node->call.layer) {
		sum->repeated_ns += totals->dur_ns;
		return *inner;
	}

	double own_ns = MAX(library_ns - inner->library_ns, 0);
	call_sum_merge(sum, &(struct call_sum){.below = {inner->count, inner->bytes, inner->dur_ns,
							 totals->requests, totals->bytes_read,
							 totals->bytes_written, totals->request_ns,
							 own_ns}});
	node->call.process->library_ns += own_ns;
	return (struct inner_calls){1, node->call.bytes, totals->dur_ns, library_ns};
}

static int sum_up(struct span_node *node)
{
	struct span_name *name = node->name;
	struct span_node *outer = node->outer;
	struct span_totals added;

	node->totals.request_ns = MIN(node->totals.request_ns, node->totals.dur_ns);
	added = node->totals;
	if (node->inner) {
		struct span_totals *counted = inner_sum(&node->inner, intern_number(name));

		if (!counted)
			return -ENOMEM;
		span_totals_add(&added, counted, -1);
	}
	span_totals_add(&name->totals, &added, 1);
	for (enum span_order order = 0; order < SPAN_ORDERS; order++)
		span_name_consider(name, order, node);

	const struct inner_calls calls = node->call.sum ? sum_up_call(node) : node->calls;
	if (!outer)
		return 0;
	outer->calls.count += calls.count;
	outer->calls.bytes += calls.bytes;
	outer->calls.dur_ns += calls.dur_ns;
	outer->calls.library_ns += calls.library_ns;

	int r = hand_over(node, outer);
	struct span_totals *sum = r < 0 ? NULL : inner_sum(&outer->inner, intern_number(name));
	if (!sum)
		return -ENOMEM;
	span_totals_add(sum, &added, 1);
	return 0;
}

/* Sums the span that was held longest, and those around it that waited for nothing else. */
static int release_held(struct span_sums *spans)
{
	struct span_node *node = span_dequeue_first(&spans->held);
	int r = 0;

	node->is_due = true;
	while (node && node->is_due && node->unsummed == 0) {
		struct span_node *outer = node->outer;
		bool goes_on = outer && --outer->unsummed == 0 && outer->is_due;

		r = sum_up(node) ?: r;
		hide(spans, node);
		free(node->inner);
		node->inner = NULL;
		if (node->is_open && spans->open.count < SPANS_MOST_OPEN)
			span_enqueue(&spans->open, node);
		else
			span_node_unref(node);
		node = goes_on ? outer : NULL;
	}
	return r;
}

static bool has_values(const struct entry *entry)
{
	const char *end = entry->line + entry->line_length;

	for (const char *at = entry->line; (at = memchr(at, '_', end - at)); at++)
		if (at - entry->line > 4 &&
		    (memcmp(at - 4, "\"int", 4) == 0 || memcmp(at - 5, "\"text", 5) == 0))
			return true;
	return false;
}

/* What the daemon has summed within a span. */
static void add_inner(struct span_node *node, const json_t *record)
{
#define INNER(name) (double)json_amount(json_object_get(record, "inner_" #name))
	node->totals.requests += INNER(requests);
	node->totals.bytes_read += INNER(read);
	node->totals.bytes_written += INNER(written);
	node->totals.request_ns += INNER(ns);
	node->calls.count += INNER(calls);
	node->calls.bytes += INNER(call_bytes);
	node->calls.dur_ns += INNER(call_ns);
	node->calls.library_ns += INNER(library_ns);
#undef INNER
}

/* The daemon has told the spans around them already. */
static int add_sum(struct span_sums *spans, const struct entry *entry, const struct span_call *call)
{
	struct span_name *name = span_sums_name(spans, entry);
	struct span_node all = {.totals = {.dur_ns = (double)entry->dur_ns,
					   .cpu_ns = (double)MAX(entry->cpu_ns, 0)}};

	if (!name)
		return -ENOMEM;
	add_inner(&all, entry->json);
	all.totals.request_ns = MIN(all.totals.request_ns, all.totals.dur_ns);
	span_name_count(name, (uint64_t)entry->count, entry_longest_ns(entry), entry->ts_us,
			entry->ts_us + howmany(entry_length_ns(entry), NS_PER_US));
	span_totals_add(&name->totals, &all.totals, 1);
	if (call && call->sum) {
		all.call = *call;
		sum_up_call(&all);
	}
	return 0;
}

static int fill(struct span_sums *spans, struct span_node *node, const struct entry *entry)
{
	if (!spans->host || strcmp(json_string_value(spans->host), entry->host) != 0) {
		json_decref(spans->host);
		spans->host = json_string(entry->host);
	}
	node->host = json_incref(spans->host);
	node->totals.dur_ns = (double)entry->dur_ns;
	node->totals.cpu_ns = (double)MAX(entry->cpu_ns, 0);
	node->ts_us = entry->ts_us;
	node->pid = entry->pid;
	node->tid = entry->tid;
	node->rank = entry->rank;
	node->is_open = entry->is_open;
	if (entry->inner_requests > 0 || entry->inner_calls > 0) {
		AUTO_JSON json_t *record = entry_to_json(entry);

		add_inner(node, record);
	}
	if (!has_values(entry))
		return 0;
	node->line = strndup(entry->line, entry->line_length);
	return node->line ? 0 : -ENOMEM;
}

static int tie(struct span_sums *spans, struct span_node *node, uint64_t outer_flow)
{
	struct span_node *outer = node_of(spans, node->mount, outer_flow);

	if (!outer)
		return -ENOMEM;
	/* In a damaged trace, spans may enclose one another. */
	for (const struct span_node *at = outer; at; at = node->unsummed ? at->outer : NULL)
		if (at == node)
			return 0;
	node->outer = span_node_ref(outer);
	outer->unsummed++;
	outer->has_open_inner |= node->is_open;
	return 0;
}

static int add_span(struct span_sums *spans, const struct entry *entry,
		    const struct span_call *call)
{
	struct span_name *name = span_sums_name(spans, entry);
	struct span_node *node = name ? node_of(spans, entry->mount, entry->flow) : NULL;

	/* A trace may be given twice. */
	if (node && node->name) {
		hide(spans, node);
		node = node_of(spans, entry->mount, entry->flow);
	}
	if (!node)
		return -ENOMEM;
	node->name = name;
	if (call)
		node->call = *call;
	span_enqueue(&spans->held, span_dequeue(&spans->awaited, node));
	span_name_count(name, 1, entry->dur_ns, entry->ts_us,
			entry->ts_us + howmany(entry->dur_ns, NS_PER_US));
	spans->open_count += entry->is_open;

	int r = fill(spans, node, entry);
	if (r == 0 && entry->span)
		r = tie(spans, node, entry->span);
	return r == 0 && spans->held.count > MOST_HELD ? release_held(spans) : r;
}

static int add_request(struct span_sums *spans, const struct entry *entry)
{
	struct span_node *node = node_of(spans, entry->mount, entry->span);
	bool is_waited_for = !entry_is_background(entry);

	if (!node)
		return -ENOMEM;
	/* Older traces have these, and so may one whose daemon had to forget the span's end. */
	while (node && node->name && !node->is_open &&
	       (double)(entry->ts_us - node->ts_us - 1) * NS_PER_US > node->totals.dur_ns)
		node = node->outer;
	if (!node)
		return 0;
	span_sums_pin(&spans->slowest, entry, entry->dur_ns, node);
	node->totals.requests++;
	node->totals.request_ns += is_waited_for ? (double)entry->dur_ns : 0;
	if (op_reads(entry->op))
		node->totals.bytes_read += (double)entry_bytes(entry);
	if (entry->op != OP_READ)
		node->totals.bytes_written += (double)entry_bytes(entry);
	return 0;
}

static int add_timeout(struct span_sums *spans, const struct entry *entry)
{
	struct span_node *node = node_of(spans, entry->mount, entry->span);

	if (!node)
		return -ENOMEM;
	span_sums_pin(&spans->timeouts, entry, -entry->ts_us, node);
	return 0;
}

int span_sums_add(struct span_sums *spans, const struct entry *entry, const struct span_call *call)
{
	if (entry->type == RECORD_OP && entry->span)
		return add_request(spans, entry);
	if (entry->type == RECORD_TIMEOUT && entry->span)
		return add_timeout(spans, entry);
	if (entry_is_span_sum(entry))
		return add_sum(spans, entry, call);
	return entry->type == RECORD_SPAN ? add_span(spans, entry, call) : 0;
}

int span_sums_finish(struct span_sums *spans)
{
	int r = 0;

	while (spans->held.count > 0)
		r = release_held(spans) ?: r;
	while (spans->awaited.count > 0)
		forget_awaited(spans);
	return r;
}
