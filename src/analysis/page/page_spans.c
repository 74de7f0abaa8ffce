/* When the spans of the main names were open. */
#include "analysis/page/page_parts.h"
#include "analysis/sums/spans.h"
#include "base/intern.h"

#define OWN_ROWS 10
#define LIBRARY_ROWS 4
#define ROWS 16
#define MOST_BARS 3000 /* a name with more has only its time by column */

struct span_row {
	json_t *json; /* with "bars" if there are few */
	uint64_t open_ns[PAGE_COLUMNS + 1];
};

struct span_rows {
	const struct page_axis *axis;
	struct intern rows; /* by name */
};

static int add_rows(struct span_rows *rows, const json_t *spans, enum span_kind kind, size_t most)
{
	const json_t *span;
	size_t i;

	json_array_foreach(spans, i, span) {
		const char *name = member_text(span, "name");

		if (record_span_kind(span) != kind || rows->rows.count >= most ||
		    intern_find(&rows->rows, name, strlen(name)))
			continue;

		struct span_row *row = intern_get(&rows->rows, name, strlen(name));
		if (!row)
			return -ENOMEM;
		row->json =
			json_pack("{s:o,s:b,s:O}", "name", page_text(name), "is_function",
				  kind != SPAN_OWN, "io_share", json_object_get(span, "io_share"));
		if (member_integer(span, "count") <= MOST_BARS)
			json_object_set_new(row->json, "bars", json_array());
	}
	return 0;
}

struct span_rows *span_rows_new(const json_t *report, const struct page_axis *axis)
{
	const json_t *spans = json_object_get(report, "spans");
	struct span_rows *rows = malloc(sizeof(*rows));

	if (!rows)
		return NULL;
	*rows = (struct span_rows){axis, INTERN_OF(struct span_row)};
	if (add_rows(rows, spans, SPAN_OWN, OWN_ROWS) == 0 &&
	    add_rows(rows, spans, SPAN_LIBRARY, rows->rows.count + LIBRARY_ROWS) == 0 &&
	    add_rows(rows, spans, SPAN_FUNCTION, ROWS) == 0 &&
	    add_rows(rows, spans, SPAN_OWN, ROWS) == 0)
		return rows;
	span_rows_free(rows);
	return NULL;
}

void span_rows_free(struct span_rows *rows)
{
	if (!rows)
		return;
	for (size_t i = 0; i < rows->rows.count; i++)
		json_decref(((struct span_row *)intern_at(&rows->rows, i))->json);
	intern_free(&rows->rows);
	free(rows);
}

static json_t *bar_json(const struct entry *entry)
{
	AUTO_JSON json_t *record = entry_to_json(entry);

	struct words values = words_span_values(record);

	return json_pack("{s:I,s:I,s:o,s:i,s:i,s:i,s:b}", "ts_us", (json_int_t)entry->ts_us,
			 "dur_ns", (json_int_t)entry->dur_ns, "values",
			 printable_json(words_fit(values.text, 80, false).text), "pid", entry->pid,
			 "tid", entry->tid, "rank", entry->rank, "open", entry->is_open);
}

void span_rows_add(struct span_rows *rows, const struct entry *entry)
{
	const char *name = entry->name ?: "";
	struct span_row *row = intern_find(&rows->rows, name, strlen(name));

	if (!row)
		return;

	json_t *bars = json_object_get(row->json, "bars");

	if (bars && json_array_size(bars) < MOST_BARS)
		json_array_append_new(bars, bar_json(entry));
	series_spread(row->open_ns, PAGE_COLUMNS,
		      page_interval(rows->axis, entry->ts_us, entry->dur_ns),
		      MAX(entry->dur_ns, 0));
}

static json_t *joined_json(const void *chart, size_t joined)
{
	const struct span_row *row = chart;

	return series_json(row->open_ns, PAGE_COLUMNS, joined);
}

/* The names that come first have the first claim on the room for bars. */
json_t *span_rows_json(const struct span_rows *rows, size_t room)
{
	json_t *list = json_array();
	size_t bars_room = room / 2;

	for (size_t i = 0; i < rows->rows.count; i++) {
		const struct span_row *row = intern_at(&rows->rows, i);
		size_t size = (size_t)page_print_json(NULL, json_object_get(row->json, "bars"));

		if (size <= bars_room)
			bars_room -= size;
		else
			json_object_del(row->json, "bars");
		json_object_set_new(
			row->json, "open_ns",
			page_finest(joined_json, row, PAGE_COLUMNS, room / 2 / rows->rows.count));
		json_array_append(list, row->json);
	}
	return list;
}
