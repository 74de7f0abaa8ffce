/* The tables of when, and of single requests. */
#include <math.h>
#include <string.h>

#include "analysis/sums/spans.h"
#include "analysis/text/print_tables.h"
#include "base/sort.h"
#include "base/text.h"

#define BAR_WIDTH 10
#define SIZE_BAR_WIDTH 22
#define MOST_TIME_ROWS 32
#define IDLE_SHARE 0.002 /* of all, in the rows that are left out at either end */
#define NOTABLE_REQUEST_NS 100e6

static struct words rate_if_any(double bytes_per_s)
{
	return bytes_per_s > 0 ? words_rate(bytes_per_s) : (struct words){""};
}

static struct units_text per_second(double count)
{
	struct units_text out;

	snprintf(out.text, sizeof(out.text), "%.*f", count > 0 && count < 10, fmin(count, 1e12));
	return out;
}

static struct words main_op(const json_t *phase, size_t number, int width)
{
	const char *name =
		json_string_value(json_array_get(json_object_get(phase, "main_ops"), number));
	const json_t *op = json_object_get(json_object_get(phase, "ops"), name ?: "");
	struct words words = {""};

	if (name)
		text_append(words.text, sizeof(words.text), "%*s %s", width,
			    per_second(member_number(op, "per_s")).text,
			    width ? words_fit(name, 7, false).text : name);
	return words;
}

static void print_other_ops(const struct sheet *sheet, const json_t *phase)
{
	char others[512] = "";

	for (size_t i = 1; i < json_array_size(json_object_get(phase, "main_ops")); i++)
		text_append(others, sizeof(others), "%s%s", i > 1 ? ", " : "",
			    main_op(phase, i, 0).text);
	if (*others)
		words_wrap(sheet->out, "    ", "also a second: %s", others);
}

void print_phases(const struct sheet *sheet)
{
	AUTO_JSON json_t *phases = json_copy((json_t *)part(sheet, "phases"));
	size_t count = json_array_size(phases), shown = MIN(count, sheet->most);

	if (shown == 0)
		return;
	if (shown < count)
		sort_by_member(phases, "active_ns", DESCENDING);
	fputc('\n', sheet->out);
	words_row(sheet->out, "%-23s %7s %7s %11s %11s  %s",
		  table_title("Phases", shown < count ? "length" : "", shown, (int64_t)count).text,
		  "at", "length", "write", "read", "per second");
	for (size_t i = 0; i < shown; i++) {
		const json_t *phase = json_array_get(phases, i);

		words_row(sheet->out, "  %s %7s %7s %11s %11s %s",
			  words_fit(member_text(phase, "name"), 21, true).text,
			  words_duration(1e3 * (member_number(phase, "start_us") -
						member_number(sheet->report, "origin_us")))
				  .text,
			  time_of(phase, "active_ns").text,
			  rate_if_any(member_number(phase, "write_bytes_per_s")).text,
			  rate_if_any(member_number(phase, "read_bytes_per_s")).text,
			  main_op(phase, 0, 7).text);
		print_other_ops(sheet, phase);
	}
}

static struct words bar(double value, double largest, size_t width)
{
	struct words out = {""};

	if (value > 0)
		memset(out.text, '#', MAX((size_t)(value / largest * (double)width), 1));
	return out;
}

struct activity {
	double written;
	double read;
	double requests;
};

static struct activity activity_in(const json_t *timeline, size_t first, size_t end)
{
	struct activity sum = {0};
	const char *kind;
	json_t *counts;

	for (size_t i = first; i < end; i++) {
		sum.written +=
			json_number_value(json_array_get(json_object_get(timeline, "write"), i));
		sum.read += json_number_value(json_array_get(json_object_get(timeline, "read"), i));
		json_object_foreach(json_object_get(timeline, "requests"), kind, counts)
			sum.requests += json_number_value(json_array_get(counts, i));
	}
	return sum;
}

/* A stray request long before the work, such as a shell's cd, does not end the idle time. */
static bool is_idle(struct activity some, struct activity all)
{
	return some.written + some.read <= IDLE_SHARE * (all.written + all.read) &&
	       some.requests <= fmax(IDLE_SHARE * all.requests, fmin(all.requests / 10, 10));
}

void print_timeline(const struct sheet *sheet)
{
	const json_t *timeline = part(sheet, "timeline");
	size_t points = json_array_size(json_object_get(timeline, "write"));
	struct activity all = activity_in(timeline, 0, points), largest = {0};
	struct activity rows[MOST_TIME_ROWS];
	size_t first = 0, end = points;

	while (first < end && is_idle(activity_in(timeline, 0, first + 1), all))
		first++;
	while (first < end && is_idle(activity_in(timeline, end - 1, points), all))
		end--;
	if (first == end || (!sheet->all && (all.requests < 100 || end - first < 2)))
		return;

	size_t each = howmany(end - first, MIN(sheet->most, MOST_TIME_ROWS));
	size_t count = howmany(end - first, each);
	double step_s = member_number(timeline, "step_us") / 1e6;
	double start_s =
		(member_number(timeline, "start_us") - member_number(sheet->report, "origin_us")) /
		1e6;

	for (size_t i = 0; i < count; i++) {
		size_t from = first + i * each, to = MIN(from + each, end);
		struct activity sum = activity_in(timeline, from, to);
		double length_s = step_s * (double)(to - from);

		rows[i] = (struct activity){sum.written / length_s, sum.read / length_s,
					    sum.requests / length_s};
		largest.written = fmax(largest.written, fmax(rows[i].written, rows[i].read));
		largest.requests = fmax(largest.requests, rows[i].requests);
	}
	fprintf(sheet->out, "\n%-10s %11s %22s %21s\n", "Over time", "write", "read", "requests/s");
	for (size_t i = 0; i < count; i++)
		words_row(
			sheet->out, "  %8s %11s %-*s %11s %-*s %10s %s",
			words_duration(1e9 * (start_s + step_s * (double)(first + i * each))).text,
			rate_if_any(rows[i].written).text, BAR_WIDTH,
			bar(rows[i].written, largest.written, BAR_WIDTH).text,
			rate_if_any(rows[i].read).text, BAR_WIDTH,
			bar(rows[i].read, largest.written, BAR_WIDTH).text,
			per_second(rows[i].requests).text,
			bar(rows[i].requests, largest.requests, BAR_WIDTH).text);
}

static void print_slow_request(const struct sheet *sheet, const json_t *record)
{
	char rank[24] = "";

	if (json_object_get(record, "rank"))
		snprintf(rank, sizeof(rank), "%lld", (long long)member_integer(record, "rank"));
	words_row(sheet->out, "  %9s %9s %10lld %6s  %-10s %s%s", time_of(record, "dur_ns").text,
		  words_since(sheet->report, record).text,
		  (long long)member_integer(record, "flow"), rank,
		  words_fit(member_text(record, "op"), 15, false).text,
		  words_fit(member_text(record, "path"),
			    member_is_true(record, "injected") ? 16 : 27, false)
			  .text,
		  member_is_true(record, "injected") ? " (injected)" : "");
	if (json_object_get(record, "within"))
		words_wrap(sheet->out, "             ", "%s", words_within(record).text + 1);
}

void print_slowest(const struct sheet *sheet)
{
	const json_t *slowest = json_array_get(part(sheet, "slowest"), 0);

	if (!slowest || (!sheet->all && member_number(slowest, "dur_ns") < NOTABLE_REQUEST_NS &&
			 !json_object_get(slowest, "within")))
		return;
	fprintf(sheet->out, "\n%-11s %9s %10s %6s  %-10s %s\n", "Slowest", "at", "flow", "rank",
		"operation", "path");
	print_rows(sheet, part(sheet, "slowest"), 0, print_slow_request);
}

static void print_pattern(const struct sheet *sheet, const char *op, const char *title)
{
	const json_t *pattern = json_object_get(part(sheet, "access"), op);
	double transfers = member_number(pattern, "transfers");
	const json_t *size;
	size_t i;

	if (transfers == 0)
		return;
	fputc('\n', sheet->out);
	words_wrap(sheet->out, "", "%s: %s, %.0f%% sequential, %.0f%% strided, %.0f%% misaligned",
		   title, words_count((int64_t)transfers, "transfer").text,
		   percent(member_number(pattern, "sequential"), transfers),
		   percent(member_number(pattern, "strided"), transfers),
		   percent(member_number(pattern, "misaligned"), transfers));
	json_array_foreach(json_object_get(pattern, "sizes"), i, size)
		fprintf(sheet->out, "  up to %9s %12lld  %s\n", size_of(size, "up_to").text,
			(long long)member_integer(size, "count"),
			bar(member_number(size, "count"), transfers, SIZE_BAR_WIDTH).text);
}

void print_access(const struct sheet *sheet)
{
	print_pattern(sheet, "write", "Writes");
	print_pattern(sheet, "read", "Reads");
}
