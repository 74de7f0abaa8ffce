/* The sums by span name, as JSON. */
#include "analysis/sums/span_tree.h"
#include "analysis/sums/tallies.h"
#include "base/json.h"
#include "base/sort.h"

#define LISTED_NAMES 10000
#define DETAILED_NAMES 100 /* of each kind */
#define LISTED_AROUND 8

json_t *span_totals_json(const struct span_totals *totals)
{
	double share = totals->dur_ns > 0 ? totals->request_ns / totals->dur_ns : 0;

	return json_pack(
		"{s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:f}", "dur_ns", whole_json(totals->dur_ns), "cpu_ns",
		whole_json(totals->cpu_ns), "requests", whole_json(totals->requests), "bytes",
		whole_json(totals->bytes_read + totals->bytes_written), "bytes_read",
		whole_json(totals->bytes_read), "bytes_written", whole_json(totals->bytes_written),
		"request_ns", whole_json(totals->request_ns), "io_share",
		round(fmin(fmax(share, 0), 1) * 1e4) / 1e4);
}

static json_t *identify(const struct span_node *node)
{
	AUTO_JSON json_t *record = node->line ? json_loads(node->line, 0, NULL) : NULL;
	json_t *item = json_pack("{s:O,s:O,s:I}", "name", node->name->name, "comp",
				 node->name->comp, "flow", (json_int_t)node->flow);
	const char *key;
	json_t *value;

	json_object_foreach(record, key, value)
		if (strncmp(key, "int_", 4) == 0 || strncmp(key, "text_", 5) == 0)
			json_object_set(item, key, value);
	return item;
}

/* NODE and those around it. Past the nearest, only the program's own are worth their room. */
static json_t *list_around(const struct span_sums *spans, const struct span_node *node)
{
	json_t *list = json_array();
	size_t steps = 0;

	for (; node && node->name && steps < 1000; node = node->outer, steps++)
		if (json_array_size(list) <
		    LISTED_AROUND / (span_name_kind(spans, node->name) == SPAN_OWN ? 1 : 2))
			json_array_append_new(list, identify(node));
	return list;
}

static json_t *node_json(const struct span_sums *spans, const struct span_node *node)
{
	json_t *item = identify(node);

	json_object_update_new(item,
			       json_pack("{s:I,s:O?,s:i,s:i}", "ts_us", (json_int_t)node->ts_us,
					 "host", node->host, "pid", node->pid, "tid", node->tid));
	if (node->rank >= 0)
		json_object_set_new(item, "rank", json_integer(node->rank));
	if (node->is_open)
		json_object_set_new(item, "open", json_true());
	json_object_update_new(item, span_totals_json(&node->totals));
	json_object_set_new(item, "within", list_around(spans, node->outer));
	return item;
}

static json_t *name_json(const struct span_sums *spans, const struct span_name *name,
			 bool is_detailed)
{
	static const char *const keys[SPAN_ORDERS] = {"slowest", "most_waiting"};
	json_t *item = json_pack("{s:O,s:O,s:I,s:I,s:I,s:I}", "name", name->name, "comp",
				 name->comp, "count", (json_int_t)name->count, "max_ns",
				 (json_int_t)name->max_ns, "start_us", (json_int_t)name->start_us,
				 "end_us", (json_int_t)name->end_us);

	json_object_update_new(item, span_totals_json(&name->totals));
	if (span_name_kind(spans, name) == SPAN_LIBRARY)
		json_object_set_new(item, "library", json_true());
	for (enum span_order order = 0; order < SPAN_ORDERS; order++) {
		json_t *list = json_array();

		for (size_t i = 0; is_detailed && i < SPANS_KEPT && name->kept[order][i]; i++)
			json_array_append_new(list, node_json(spans, name->kept[order][i]));
		json_object_set_new(item, keys[order], list);
	}
	return item;
}

static int by_time(const void *left, const void *right)
{
	const struct span_name *a = *(const struct span_name *const *)left;
	const struct span_name *b = *(const struct span_name *const *)right;

	return COMPARE(b->totals.dur_ns, a->totals.dur_ns)
		       ?: COMPARE(intern_number(a), intern_number(b));
}

static json_t *list_names(const struct span_sums *spans)
{
	AUTO_FREE void **names = calloc(spans->names.count + 1, sizeof(void *));
	size_t listed[SPAN_KINDS] = {0};

	if (!names)
		return NULL;
	for (size_t i = 0; i < spans->names.count; i++)
		names[i] = intern_at(&spans->names, i);
	qsort(names, spans->names.count, sizeof(void *), by_time);

	json_t *list = json_array();
	for (size_t i = 0; i < MIN(spans->names.count, LISTED_NAMES); i++) {
		bool is_detailed = listed[span_name_kind(spans, names[i])]++ < DETAILED_NAMES;

		json_array_append_new(list, name_json(spans, names[i], is_detailed));
	}
	return list;
}

static json_t *list_open(const struct span_sums *spans)
{
	json_t *list = json_array();
	const struct span_node *node;

	TAILQ_FOREACH(node, &spans->open.nodes, queue) {
		json_t *item = node_json(spans, node);

		json_object_set_new(item, "innermost", json_boolean(!node->has_open_inner));
		json_array_append_new(list, item);
	}
	return sort_by_member(list, "ts_us", ASCENDING);
}

static void place_records(const struct span_sums *spans, const struct span_pins *pins,
			  json_t *records)
{
	json_t *record;
	size_t i;

	json_array_foreach(records, i, record)
		for (size_t p = 0; p < pins->count; p++) {
			const struct span_node *node = pins->pins[p].node;
			/* A record may leave its host to the header. */
			const char *host = *member_text(record, "host")
						   ? member_text(record, "host")
						   : json_string_value(node->host);

			if (node->name && host &&
			    pins->pins[p].record == span_pin_key(host,
								 member_integer(record, "flow"),
								 member_integer(record, "ts_us")))
				json_object_set_new(record, "within", list_around(spans, node));
		}
}

int span_sums_report(struct span_sums *spans, json_t *report)
{
	if (span_sums_finish(spans) < 0)
		return -ENOMEM;
	place_records(spans, &spans->slowest, json_object_get(report, "slowest"));
	place_records(spans, &spans->timeouts, json_object_get(report, "timeouts"));

	json_t *keys = json_pack("{s:o,s:I,s:o,s:I}", "spans", list_names(spans), "span_name_count",
				 (json_int_t)spans->names.count, "open_spans", list_open(spans),
				 "open_span_count", (json_int_t)spans->open_count);
	return json_object_update_new(report, keys) < 0 ? -ENOMEM : 0;
}
