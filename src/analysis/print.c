/* The report as text. It shows nothing that the JSON form lacks. */
#include <string.h>

#include "analysis/ior.h"
#include "analysis/report.h"
#include "analysis/scheduling.h"
#include "analysis/sheet.h"
#include "analysis/spans.h"
#include "analysis/words.h"
#include "base/json.h"
#include "base/sort.h"
#include "base/text.h"

#define BAR_WIDTH 22
#define TIMELINE_ROWS 16

static void print_overhead(const struct sheet *sheet)
{
	const json_t *parts = part(sheet, "overhead");
	char details[512] = "";

	if (!sheet->brief)
		text_append(details, sizeof(details),
			    ": %s in trips through FUSE, %s of its own and %s in extra lookups",
			    time_of(parts, "trips_ns").text, time_of(parts, "own_ns").text,
			    time_of(parts, "lookups_ns").text);
	if (!sheet->brief && member_integer(parts, "serialised_ns"))
		text_append(details, sizeof(details), ", and writes waited %s for their turn",
			    time_of(parts, "serialised_ns").text);
	if (json_object_get(parts, "assumed_round_trip_ns"))
		text_append(details, sizeof(details),
			    ". A trip is assumed to take %s where the trace does not say",
			    time_of(parts, "assumed_round_trip_ns").text);
	words_wrap(sheet->out, "", "flowfs added about %s, %.0f%% of the job's time%s.",
		   time_of(sheet->report, "overhead_ns").text,
		   percent(member_number(sheet->report, "overhead_ns"),
			   member_number(parts, "job_ns")),
		   details);
}

static void print_overview(const struct sheet *sheet)
{
	const json_t *report = sheet->report;

	fputc('\n', sheet->out);
	words_wrap(sheet->out, "", "%s in %s, on %s, from %s and %s: %s written, %s read.",
		   words_count(member_integer(report, "requests"), "request").text,
		   words_duration(1e3 * (member_number(report, "end_us") -
					 member_number(report, "start_us")))
			   .text,
		   words_count(member_integer(report, "file_count"), "file").text,
		   words_count((int64_t)json_array_size(part(sheet, "ranks")), "rank").text,
		   words_count((int64_t)json_array_size(part(sheet, "hosts")), "host").text,
		   size_of(report, "bytes_written").text, size_of(report, "bytes_read").text);
	if (member_integer(report, "requests") > 0)
		print_overhead(sheet);
}

static void print_ops(const struct sheet *sheet)
{
	const char *name;
	json_t *op;
	size_t rows = 0;

	fprintf(sheet->out, "\n%-15s %9s %6s %9s %11s %8s %8s %7s\n", "Operation", "count",
		"errors", "bytes", "bandwidth", "p50", "p99", "max");
	json_object_foreach((json_t *)part(sheet, "ops"), name, op) {
		bool moves = member_integer(op, "bytes") > 0;

		if (sheet->brief && rows++ >= sheet->most && !moves)
			continue;

		words_row(sheet->out, "%-15s %9lld %6lld %9s %11s %8s %8s %7s",
			  words_fit(name, 15, false).text, (long long)member_integer(op, "count"),
			  (long long)member_integer(op, "errors"),
			  moves ? size_of(op, "bytes").text : "",
			  moves ? words_rate(member_number(op, "bytes_per_s")).text : "",
			  time_of(op, "p50_ns").text, time_of(op, "p99_ns").text,
			  time_of(op, "max_ns").text);
	}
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

static void print_totals(const struct sheet *sheet, const char *name, const json_t *totals)
{
	words_row(sheet->out, "  %s %10lld %10s %10s %9s", words_fit(name, 35, true).text,
		  (long long)member_integer(totals, "requests"),
		  size_of(totals, "bytes_written").text, size_of(totals, "bytes_read").text,
		  time_of(totals, "dur_ns").text);
}

static void print_file(const struct sheet *sheet, const json_t *file)
{
	print_totals(sheet, member_text(file, "path"), file);
}

static void print_party(const struct sheet *sheet, const json_t *party)
{
	char name[256];

	if (json_object_get(party, "rank"))
		snprintf(name, sizeof(name), "%lld on %s", (long long)member_integer(party, "rank"),
			 member_text(party, "host"));
	else
		snprintf(name, sizeof(name), "%s (%s)", member_text(party, "host"),
			 words_count(member_integer(party, "ranks"), "rank").text);
	print_totals(sheet, name, party);
}

static void print_table(const struct sheet *sheet, const char *title, const json_t *list,
			int64_t total, void (*print_row)(const struct sheet *, const json_t *))
{
	if (total == 0)
		return;
	fprintf(sheet->out, "\n%-37s %10s %10s %10s %9s\n", title, "requests", "written", "read",
		"time");
	print_rows(sheet, list, total, print_row);
}

static void print_parties(const struct sheet *sheet)
{
	AUTO_JSON json_t *ranks = json_copy((json_t *)part(sheet, "ranks"));
	size_t hosts = json_array_size(part(sheet, "hosts"));
	bool all = json_array_size(ranks) <= sheet->most;

	if (hosts > 1)
		print_table(sheet, "Hosts, slowest first", part(sheet, "hosts"), (int64_t)hosts,
			    print_party);
	print_table(sheet, all ? "Ranks" : "Ranks, slowest first",
		    all ? ranks : sort_by_member(ranks, "dur_ns", DESCENDING),
		    (int64_t)json_array_size(ranks), print_party);
}

static void print_phase(const struct sheet *sheet, const json_t *phase)
{
	double length_us = member_number(phase, "end_us") - member_number(phase, "start_us");
	char name[256];

	snprintf(name, sizeof(name), "%s (%s)",
		 words_fit(member_text(phase, "name"), 24, false).text,
		 words_duration(1e3 * length_us).text);
	print_totals(sheet, name, phase);
}

static void print_phases(const struct sheet *sheet)
{
	struct sheet longer = *sheet;

	longer.most = 100;
	print_table(&longer, "Phases, by marks", part(sheet, "phases"),
		    (int64_t)json_array_size(part(sheet, "phases")), print_phase);
}

static struct words bar(double value, double largest)
{
	struct words out = {""};

	if (value > 0)
		memset(out.text, '#', MAX((size_t)(value / largest * BAR_WIDTH), 1));
	return out;
}

static void print_access(const struct sheet *sheet, const char *op, const char *title)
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
			bar(member_number(size, "count"), transfers).text);
}

static void print_timeline(const struct sheet *sheet)
{
	const json_t *timeline = part(sheet, "timeline");
	const json_t *series[] = {json_object_get(timeline, "write"),
				  json_object_get(timeline, "read")};
	size_t points = json_array_size(series[0]);
	size_t each = MAX(howmany(points, TIMELINE_ROWS), 1);
	double row_ns = 1e3 * member_number(timeline, "step_us") * (double)each;
	double start_ns = 1e3 * (member_number(timeline, "start_us") -
				 member_number(sheet->report, "origin_us"));
	double bytes[TIMELINE_ROWS][2] = {{0}};
	double largest = 0;

	for (size_t i = 0; i < 2 * points; i++) {
		double *cell = &bytes[i / 2 / each][i % 2];

		*cell += json_number_value(json_array_get(series[i % 2], i / 2));
		largest = MAX(largest, *cell);
	}
	if (largest == 0)
		return;

	fprintf(sheet->out, "\n%-11s %11s %*s %11s\n", "Bandwidth", "write", BAR_WIDTH, "", "read");
	for (size_t row = 0; row * each < points; row++)
		words_row(sheet->out, "  %9s %11s %-*s %11s %.21s",
			  words_duration(start_ns + row_ns * (double)row).text,
			  words_rate(bytes[row][0] * 1e9 / row_ns).text, BAR_WIDTH,
			  bar(bytes[row][0], largest).text,
			  words_rate(bytes[row][1] * 1e9 / row_ns).text,
			  bar(bytes[row][1], largest).text);
}

static void print_details(const struct sheet *sheet)
{
	fprintf(sheet->out, "\n%-11s %9s %10s %6s  %-10s %s\n", "Slowest", "at", "flow", "rank",
		"operation", "path");
	print_rows(sheet, part(sheet, "slowest"), 0, print_slow_request);
	print_table(sheet, "Files, busiest first", part(sheet, "files"),
		    member_integer(sheet->report, "file_count"), print_file);
	print_parties(sheet);
	print_phases(sheet);
	print_access(sheet, "write", "Writes");
	print_access(sheet, "read", "Reads");
	print_timeline(sheet);
}

static void print_finding(const struct sheet *sheet, const json_t *finding)
{
	words_wrap(sheet->out, "  - ", "%s", member_text(finding, "text"));
	if (!sheet->brief)
		words_wrap(sheet->out, "    Try: ", "%s", member_text(finding, "advice"));
}

static void print_findings(const struct sheet *sheet)
{
	struct sheet all = *sheet;
	size_t count = json_array_size(part(sheet, "findings"));

	if (!sheet->brief)
		all.most = count;
	if (count > 0 || !sheet->brief)
		fputs(count ? "\nFindings\n" : "\nFindings: none.\n", sheet->out);
	print_rows(&all, part(sheet, "findings"), (int64_t)count, print_finding);
}

void report_print(FILE *out, const json_t *report, bool brief)
{
	const struct sheet sheet = {out, report, brief ? 3 : 10, brief};

	print_trouble(&sheet);
	print_overview(&sheet);
	if (member_integer(report, "requests") > 0)
		print_ops(&sheet);
	spans_print(out, report, brief);
	if (member_integer(report, "requests") > 0 && !brief)
		print_details(&sheet);
	if (!brief)
		scheduling_print(out, report, sheet.most);
	if (part(&sheet, "ior"))
		ior_print(out, part(&sheet, "ior"));
	print_findings(&sheet);
}
