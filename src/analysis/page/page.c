#include "analysis/page/page.h"

#include <string.h>

#include "analysis/page/page_parts.h"
#include "analysis/reader/calls.h"
#include "analysis/sums/spreads.h"

/* Leaves 200 kB of the promised 5 MB for markup, style and script. */
#define DATA_ROOM 4800000

/* Each holds its chart at its coarsest. The report gets what they leave. */
#define TOTALS_ROOM 700000
#define HEATMAP_ROOM 1500000
#define OFFSETS_ROOM 700000
#define SPANS_ROOM 800000

#define SHORTEST_AXIS_US 160

enum total {
	TOTAL_READ,
	TOTAL_WRITTEN,
	TOTAL_DATA,
	TOTAL_SYNC,
	TOTAL_META,
	/* For the time axes, when the report's lists are too long to include. */
	TOTAL_TIMEOUTS,
	TOTAL_BLOCKED,
	TOTAL_MARKS,
	TOTAL_COUNT
};

static const char *const total_names[TOTAL_COUNT] = {"read", "write",    "data",    "sync",
						     "meta", "timeouts", "blocked", "marks"};

struct charts {
	struct page_axis axis;
	struct heatmap *heatmap;
	struct offsets *offsets;
	struct span_rows *spans;
	uint64_t (*totals)[PAGE_COLUMNS + 1];
};

static void charts_free(struct charts *charts)
{
	heatmap_free(charts->heatmap);
	offsets_free(charts->offsets);
	span_rows_free(charts->spans);
	free(charts->totals);
}

static enum total total_of(const struct entry *entry)
{
	if (entry_moves(entry) != MOVES_NOTHING)
		return TOTAL_DATA;
	return entry->op == OP_FSYNC || entry->op == OP_FSYNCDIR ? TOTAL_SYNC : TOTAL_META;
}

static void add_to_totals(struct charts *charts, const struct entry *entry,
			  struct interval interval, uint64_t requests, uint64_t bytes)
{
	series_spread(charts->totals[total_of(entry)], PAGE_COLUMNS, page_starts(entry, interval),
		      requests);
	series_spread(charts->totals[TOTAL_READ], PAGE_COLUMNS, interval,
		      op_reads(entry->op) ? bytes : 0);
	series_spread(charts->totals[TOTAL_WRITTEN], PAGE_COLUMNS, interval,
		      entry->op == OP_READ ? 0 : bytes);
}

/* It knows better than its sums when their requests ran. */
static void add_spread(struct charts *charts, const struct entry *entry)
{
	struct timeline_slot part;

	for (size_t i = 0; spread_part(entry, i, 0, &part); i++)
		add_to_totals(charts, entry,
			      page_interval(&charts->axis, entry->ts_us + part.first_ns / NS_PER_US,
					    part.last_ns - part.first_ns),
			      part.requests, (uint64_t)part.bytes);
}

static int add_request(struct charts *charts, const struct entry *entry)
{
	if (entry->type == RECORD_OP || entry->lacks_spread)
		add_to_totals(charts, entry,
			      page_interval(&charts->axis, entry->ts_us, entry_length_ns(entry)),
			      (uint64_t)entry->count, entry_bytes(entry));
	if (entry->type == RECORD_OP)
		offsets_add(charts->offsets, entry);
	return heatmap_add(charts->heatmap, entry);
}

static int visit(void *context, const struct entry *entry)
{
	struct charts *charts = context;

	if (entry_has_requests(entry))
		return add_request(charts, entry);
	if (entry->type == ENTRY_SPREAD)
		add_spread(charts, entry);
	if (entry->type == RECORD_PROCESS)
		return heatmap_name_process(charts->heatmap, entry);
	if (entry->type == RECORD_SPAN)
		span_rows_add(charts->spans, entry);

	double at =
		page_interval(&charts->axis, entry->ts_us, member_integer(entry->json, "age_ns"))
			.to;

	if (entry->type == RECORD_TIMEOUT && !entry_is_mere_warning(entry))
		series_add(charts->totals[TOTAL_TIMEOUTS], PAGE_COLUMNS, at, 1);
	else if (entry->type == RECORD_BLOCKED)
		series_add(charts->totals[TOTAL_BLOCKED], PAGE_COLUMNS, at, 1);
	else if (entry->type == RECORD_MARK && at > 0 && at < 1)
		series_add(charts->totals[TOTAL_MARKS], PAGE_COLUMNS, at, 1);
	return 0;
}

/* Widens the axis to hold timeouts and marks, which may lie outside that of the requests. */
static void cover(const json_t *events, double *start_us, double *end_us)
{
	for (size_t i = 0; i < json_array_size(events); i++) {
		const json_t *event = json_array_get(events, i);
		double ts_us = member_number(event, "ts_us");

		if (ts_us <= 0 || ts_us > 0x1p53)
			continue;
		*start_us = *start_us > 0 ? MIN(*start_us, ts_us) : ts_us;
		*end_us = MAX(*end_us, ts_us + member_number(event, "age_ns") / 1000);
	}
}

static void cover_intervals(const json_t *list, double *start_us, double *end_us)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		const json_t *item = json_array_get(list, i);

		if (member_number(item, "start_us") <= 0)
			continue;
		*start_us =
			MIN(*start_us > 0 ? *start_us : 0x1p53, member_number(item, "start_us"));
		*end_us = MAX(*end_us, member_number(item, "end_us"));
	}
}

static struct page_axis axis_of(const json_t *report, const struct filter *filter)
{
	double start_us = MIN(MAX(member_number(report, "start_us"), 0), 0x1p53);
	double end_us = member_number(report, "end_us");

	if (member_integer(report, "requests") == 0 && member_integer(report, "span_name_count"))
		start_us = end_us = 0;
	cover_intervals(json_object_get(report, "spans"), &start_us, &end_us);
	cover(json_object_get(report, "timeouts"), &start_us, &end_us);
	cover(json_object_get(report, "blocked"), &start_us, &end_us);
	cover(json_object_get(report, "unfinished"), &start_us, &end_us);
	cover_intervals(json_object_get(report, "incidents"), &start_us, &end_us);

	/* Marks pass every filter, and would undo --to. One ahead of all else marks idle time. */
	double first_mark_us = start_us;
	if (!filter || filter_is_empty(filter))
		cover(json_object_get(report, "marks"), start_us > 0 ? &first_mark_us : &start_us,
		      &end_us);
	return (struct page_axis){(int64_t)start_us, MAX(end_us - start_us, SHORTEST_AXIS_US)};
}

static json_t *totals_json(const void *chart, size_t joined)
{
	const struct charts *charts = chart;
	json_t *totals = json_object();

	for (size_t i = 0; i < TOTAL_COUNT; i++)
		json_object_set_new(totals, total_names[i],
				    series_json(charts->totals[i], PAGE_COLUMNS, joined));
	return totals;
}

static json_t *data_json(const struct charts *charts, const json_t *report)
{
	AUTO_JSON json_t *data =
		json_pack("{s:s, s:{s:I, s:f, s:i}, s:o, s:o, s:o, s:o}", "version", FLOWFS_VERSION,
			  "axis", "start_us", (json_int_t)charts->axis.start_us, "length_us",
			  charts->axis.length_us, "columns", PAGE_FEWEST_COLUMNS, "series",
			  page_finest(totals_json, charts, PAGE_COLUMNS, TOTALS_ROOM), "heatmap",
			  heatmap_json(charts->heatmap, HEATMAP_ROOM), "offsets",
			  offsets_json(charts->offsets, OFFSETS_ROOM), "spans",
			  span_rows_json(charts->spans, SPANS_ROOM));
	ssize_t used = page_print_json(NULL, data);

	if (used < 0 ||
	    json_object_set_new(data, "report", page_fit_report(report, DATA_ROOM - used)) < 0)
		return NULL;
	return json_incref(data);
}

static int print_page(FILE *out, const json_t *data)
{
	fprintf(out, "%s<style>\n%s</style>\n%s", page_head_html, page_style_css, page_body_html);
	fputs("<script id=\"data\" type=\"application/json\">", out);
	if (page_print_json(out, data) < 0)
		return -ENOMEM;
	fprintf(out, "</script>\n<script>\n%s</script>\n", page_script_js);

	if (fflush(out) != 0 || ferror(out))
		return errno ? -errno : -EIO;
	return 0;
}

int page_write(FILE *out, struct traces *traces, const struct filter *filter, const json_t *report,
	       struct error *error)
{
	CLEANUP(charts_free) struct charts charts = {.axis = axis_of(report, filter)};

	/* It stands unless the reader finds another cause. */
	error_set(error, -ENOMEM, "cannot make the page: out of memory");
	charts.heatmap = heatmap_new(report, &charts.axis);
	charts.offsets = offsets_new(report, &charts.axis);
	charts.spans = span_rows_new(report, &charts.axis);
	charts.totals = calloc(TOTAL_COUNT, sizeof(*charts.totals));
	if (!charts.heatmap || !charts.offsets || !charts.spans || !charts.totals)
		return -ENOMEM;

	int r = traces_read(traces, filter, visit, &charts, error);
	if (r < 0)
		return r;

	AUTO_JSON json_t *data = data_json(&charts, report);
	if (!data)
		return -ENOMEM;

	r = print_page(out, data);
	return r < 0 ? error_set(error, r, "cannot write the page: %s", strerror(-r)) : 0;
}
