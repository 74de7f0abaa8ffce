/* Spans in the text of a report. */
#include "analysis/sums/spans.h"
#include "base/json.h"
#include "base/text.h"

#define EXAMPLES 2
#define VALUES_SHOWN 6

static struct units_text time_of(const json_t *object, const char *key)
{
	return words_duration(member_number(object, key));
}

bool record_is_of_span(const json_t *record)
{
	return strcmp(member_text(record, "op"), "span") == 0 ||
	       strcmp(member_text(record, "type"), "span") == 0;
}

struct words words_span_values(const json_t *record)
{
	struct words out = {""};
	bool is_call = record_layer(record) != LAYER_NONE;
	size_t shown = 0;
	const char *key;
	json_t *value;

	json_object_foreach((json_t *)record, key, value) {
		bool is_number = strncmp(key, "int_", 4) == 0;

		if (is_call && strcmp(key, "text_file") != 0 && strcmp(key, "text_dataset") != 0)
			continue;
		if ((!is_number && strncmp(key, "text_", 5) != 0) || shown++ >= VALUES_SHOWN)
			continue;
		text_append(out.text, sizeof(out.text),
			    " %s=", words_fit(strchr(key, '_') + 1, 32, false).text);
		if (is_number)
			text_append(out.text, sizeof(out.text), "%lld", json_integer_value(value));
		else
			text_append(out.text, sizeof(out.text), "%s",
				    words_fit(json_string_value(value) ?: "", 60, false).text);
	}
	return out;
}

struct words words_span_name(const json_t *record)
{
	struct words out = {""};

	text_append(out.text, sizeof(out.text), "'%s'%s",
		    words_fit(member_text(record, "name"), 100, false).text,
		    words_span_values(record).text);
	return out;
}

struct words words_within(const json_t *record)
{
	struct words out = {""};
	const json_t *outer;
	size_t i;

	json_array_foreach(json_object_get(record, "within"), i, outer)
		if (strlen(out.text) < sizeof(out.text) / 4)
			text_append(out.text, sizeof(out.text), " in %s",
				    words_span_name(outer).text);
	return out;
}

struct words words_span(const json_t *record)
{
	struct words out = words_span_name(record);
	const size_t size = sizeof(out.text);
	long long pid = member_integer(record, "pid"), tid = member_integer(record, "tid");

	text_append(out.text, size, "%s", words_within(record).text);
	if (json_object_get(record, "rank"))
		text_append(out.text, size, ", rank %lld",
			    (long long)member_integer(record, "rank"));
	text_append(out.text, size, ", pid %lld", pid);
	if (tid && tid != pid)
		text_append(out.text, size, ", tid %lld", tid);
	text_append(out.text, size, ", host %.64s, flow %lld", member_text(record, "host"),
		    (long long)member_integer(record, "flow"));
	return out;
}

void span_print_timeout(FILE *out, const json_t *record)
{
	bool has_ended = json_object_get(record, "late_dur_ns");

	words_wrap(out, "  - ", "span %s: timed out after %s; it %s%s", words_span(record).text,
		   time_of(record, "age_ns").text, has_ended ? "ended after " : "never ended",
		   has_ended ? time_of(record, "late_dur_ns").text : "");
}

static bool is_told_by_collectives(const json_t *report)
{
	const json_t *span;
	size_t i;

	json_array_foreach(json_object_get(report, "open_spans"), i, span)
		if (record_span_kind(span) != SPAN_LIBRARY)
			return false;
	return json_array_size(json_object_get(report, "stuck_collectives")) > 0;
}

void spans_print_open(FILE *out, const json_t *report, size_t most)
{
	const json_t *span;
	size_t innermost = 0, i;

	if (member_integer(report, "open_span_count") == 0 || is_told_by_collectives(report))
		return;
	fprintf(out, "Spans still open when their process or the trace ended: %lld\n",
		(long long)member_integer(report, "open_span_count"));
	json_array_foreach(json_object_get(report, "open_spans"), i, span)
		if (member_is_true(span, "innermost") && innermost++ < most)
			words_wrap(out, "  - ", "%s: open for %s", words_span(span).text,
				   time_of(span, "dur_ns").text);
	if (innermost > most)
		fprintf(out, "  and %zu more\n", innermost - most);
}

static void print_table(FILE *out, const json_t *spans, enum span_kind kind, size_t most)
{
	static const char *const titles[SPAN_KINDS] = {"Spans", "Functions", "Library calls"};
	const json_t *span;
	size_t rows = 0, i;

	json_array_foreach(spans, i, span) {
		if (record_span_kind(span) != kind || rows++ >= most)
			continue;
		if (rows == 1)
			fprintf(out, "\n%-29s %9s %9s %8s %9s %11s\n", titles[kind], "count",
				"time", "max", "bytes", "in requests");
		words_row(out, "  %s %9lld %9s %8s %9s %10.0f%%",
			  words_fit(member_text(span, "name"), 27, true).text,
			  (long long)member_integer(span, "count"), time_of(span, "dur_ns").text,
			  time_of(span, "max_ns").text,
			  member_integer(span, "bytes")
				  ? units_size(member_integer(span, "bytes")).text
				  : "",
			  100 * member_number(span, "io_share"));
	}
	if (rows > most)
		fprintf(out, "  and %zu more\n", rows - most);
}

static void print_example(FILE *out, const json_t *report, const json_t *span)
{
	words_wrap(out, "  - ", "%s, %.0f%% in requests, at %s: %s", time_of(span, "dur_ns").text,
		   100 * member_number(span, "io_share"), words_since(report, span).text,
		   words_span(span).text);
}

/* Where workers meet at a barrier, all take as long, and only its requests mark the slow one. */
static void print_examples(FILE *out, const json_t *report, const json_t *name)
{
	const json_t *slowest = json_object_get(name, "slowest");
	const json_t *waiting = json_array_get(json_object_get(name, "most_waiting"), 0);

	for (size_t i = 0; i < MIN(json_array_size(slowest), EXAMPLES); i++) {
		print_example(out, report, json_array_get(slowest, i));
		if (json_equal(waiting, json_array_get(slowest, i)))
			waiting = NULL;
	}
	if (member_number(waiting, "io_share") >= 0.1)
		print_example(out, report, waiting);
}

void spans_print(FILE *out, const json_t *report, size_t most)
{
	print_table(out, json_object_get(report, "spans"), SPAN_OWN, most);
	print_table(out, json_object_get(report, "spans"), SPAN_FUNCTION, most);
}

void spans_print_calls(FILE *out, const json_t *report, size_t most)
{
	print_table(out, json_object_get(report, "spans"), SPAN_LIBRARY, most);
}

void spans_print_slowest(FILE *out, const json_t *report, size_t names)
{
	const json_t *spans = json_object_get(report, "spans");
	const json_t *name;
	size_t shown = 0, i;

	json_array_foreach(spans, i, name) {
		if (record_span_kind(name) != SPAN_OWN || member_integer(name, "count") < 2 ||
		    shown++ >= names)
			continue;
		if (shown == 1)
			fputs("\nThe slowest of each span\n", out);
		print_examples(out, report, name);
	}
}
