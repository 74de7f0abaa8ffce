#include "analysis/page.h"

#include <string.h>

#include "analysis/page_parts.h"

/* Leaves 200 kB of the promised 5 MB for markup, style and script. The charts take under 4 MB. */
#define DATA_ROOM 4800000

struct charts {
	struct page_axis axis;
	struct heatmap *heatmap;
	struct offsets *offsets;
	struct span_rows *spans;
	/* For the time axes, when the report's lists are too long to include. */
	json_int_t timeouts[PAGE_COLUMNS];
	json_int_t blocked[PAGE_COLUMNS];
	json_int_t marks[PAGE_COLUMNS];
};

static void charts_free(struct charts *charts)
{
	heatmap_free(charts->heatmap);
	offsets_free(charts->offsets);
	span_rows_free(charts->spans);
}

static int visit(void *context, const struct entry *entry)
{
	struct charts *charts = context;

	if (entry->type == RECORD_OP) {
		offsets_add(charts->offsets, entry);
		return heatmap_add(charts->heatmap, entry);
	}
	if (entry->type == RECORD_SPAN)
		span_rows_add(charts->spans, entry);

	int64_t age_ns = member_integer(entry->json, "age_ns");
	double position = page_position(&charts->axis, entry->ts_us, age_ns);
	size_t column = page_column(position);

	charts->timeouts[column] += entry->type == RECORD_TIMEOUT;
	charts->blocked[column] += entry->type == RECORD_BLOCKED;
	charts->marks[column] +=
		entry->type == RECORD_MARK && position > 0 && position < PAGE_COLUMNS;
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

static void cover_spans(const json_t *names, double *start_us, double *end_us)
{
	for (size_t i = 0; i < json_array_size(names); i++) {
		const json_t *name = json_array_get(names, i);

		if (member_number(name, "start_us") <= 0)
			continue;
		*start_us =
			MIN(*start_us > 0 ? *start_us : 0x1p53, member_number(name, "start_us"));
		*end_us = MAX(*end_us, member_number(name, "end_us"));
	}
}

static struct page_axis axis_of(const json_t *report, const struct filter *filter)
{
	double start_us = MIN(MAX(member_number(report, "start_us"), 0), 0x1p53);
	double end_us = member_number(report, "end_us");

	if (member_integer(report, "requests") == 0 && member_integer(report, "span_name_count"))
		start_us = end_us = 0;
	cover_spans(json_object_get(report, "spans"), &start_us, &end_us);
	cover(json_object_get(report, "timeouts"), &start_us, &end_us);
	cover(json_object_get(report, "blocked"), &start_us, &end_us);
	cover(json_object_get(report, "unfinished"), &start_us, &end_us);
	/* Marks pass every filter, and would undo the zoom of --from and --to. */
	if (!filter || filter_is_empty(filter))
		cover(json_object_get(report, "marks"), &start_us, &end_us);
	return (struct page_axis){(int64_t)start_us, MAX((end_us - start_us) / PAGE_COLUMNS, 1)};
}

static json_t *counts_json(const json_int_t counts[PAGE_COLUMNS])
{
	json_t *list = json_array();

	for (size_t i = 0; i < PAGE_COLUMNS; i++)
		json_array_append_new(list, json_integer(counts[i]));
	return list;
}

static json_t *data_json(const struct charts *charts, const json_t *report)
{
	AUTO_JSON json_t *data = json_pack(
		"{s:s, s:{s:I, s:f, s:i, s:o, s:o, s:o}, s:o, s:o, s:o}", "version", FLOWFS_VERSION,
		"axis", "start_us", (json_int_t)charts->axis.start_us, "step_us",
		charts->axis.step_us, "columns", PAGE_COLUMNS, "timeouts",
		counts_json(charts->timeouts), "blocked", counts_json(charts->blocked), "marks",
		counts_json(charts->marks), "heatmap", heatmap_json(charts->heatmap), "offsets",
		offsets_json(charts->offsets), "spans", span_rows_json(charts->spans));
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
	if (!charts.heatmap || !charts.offsets || !charts.spans)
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
