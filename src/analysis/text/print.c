/* The report as text. It shows nothing that the JSON form lacks. */
#include <string.h>

#include "analysis/ior/ior.h"
#include "analysis/report/report.h"
#include "analysis/sums/scheduling.h"
#include "analysis/sums/spans.h"
#include "analysis/text/print_tables.h"
#include "base/text.h"

#define TWO_SCREENS 58
#define LEAST_TABLE_LINES 20 /* however much went wrong */
#define NAMED_COMMANDS 3

static void print_overhead(const struct sheet *sheet)
{
	const json_t *parts = part(sheet, "overhead");
	char details[512] = "";

	if (sheet->all && member_integer(parts, "trips_ns"))
		text_append(details, sizeof(details),
			    ": %s in trips through FUSE, %s of its own and %s in extra lookups",
			    time_of(parts, "trips_ns").text, time_of(parts, "own_ns").text,
			    time_of(parts, "lookups_ns").text);
	if (sheet->all && member_integer(parts, "serialised_ns"))
		text_append(details, sizeof(details), ", and writes waited %s for their turn",
			    time_of(parts, "serialised_ns").text);
	if (json_object_get(parts, "assumed_round_trip_ns"))
		text_append(details, sizeof(details),
			    ". A trip is assumed to take %s where the trace does not say",
			    time_of(parts, "assumed_round_trip_ns").text);
	words_wrap(sheet->out, "", "flowfs added about %s, %.0f%% of the job's time%s.%s%s",
		   time_of(sheet->report, "overhead_ns").text,
		   percent(member_number(sheet->report, "overhead_ns"),
			   member_number(parts, "job_ns")),
		   details, json_object_get(parts, "doubt") ? " " : "",
		   member_text(parts, "doubt"));
}

static struct words main_commands(const json_t *job)
{
	const json_t *names = json_object_get(job, "commands");
	size_t count = json_array_size(names), named = MIN(count, NAMED_COMMANDS);
	struct words out = {""};

	for (size_t i = 0; i < named; i++) {
		const char *name = json_string_value(json_array_get(names, i));

		text_append(out.text, sizeof(out.text), "%s%s",
			    i == 0          ? ""
			    : i + 1 < count ? ", "
					    : " and ",
			    name && *name ? words_fit(name, 32, false).text : "an unknown command");
	}
	if (named < count)
		text_append(out.text, sizeof(out.text), " and others");
	return out;
}

static void print_verdict(const struct sheet *sheet)
{
	const json_t *job = part(sheet, "job");
	const char *bound = member_text(job, "io_bound");
	bool is_bound = strcmp(bound, "no") != 0;
	char when[128] = "", trips[64] = "";

	if (!*bound)
		return;
	if (is_bound && member_number(job, "active_ns") < member_number(job, "trace_ns") / 2)
		snprintf(when, sizeof(when), " for %s of the trace's %s",
			 time_of(job, "active_ns").text, time_of(job, "trace_ns").text);
	if (member_number(job, "trip_share") >= 0.05)
		snprintf(trips, sizeof(trips), ", and about %.0f%% in trips through FUSE",
			 100 * member_number(job, "trip_share"));
	words_wrap(sheet->out, "", "%s by I/O%s: %s%s spent %.0f%% of %s in requests%s%s%s.",
		   !is_bound                   ? "Not bound"
		   : strcmp(bound, "yes") == 0 ? "Bound"
					       : "Partly bound",
		   when, member_integer(job, "processes") == 1 ? "" : "the processes of ",
		   main_commands(job).text, 100 * member_number(job, "io_share"),
		   *when                                   ? "that time"
		   : member_integer(job, "processes") == 1 ? "its life"
							   : "their lives",
		   json_array_size(part(sheet, "layers")) ? " and libraries' calls" : "",
		   member_integer(sheet->report, "incident_count") ? " (hangs included)" : "",
		   trips);
}

static struct words callers_of(const struct sheet *sheet)
{
	int64_t processes = member_integer(sheet->report, "process_count");
	int64_t ranks = (int64_t)json_array_size(part(sheet, "ranks"));
	int64_t hosts = (int64_t)json_array_size(part(sheet, "hosts"));
	struct words out = {""};

	if (ranks)
		text_append(out.text, sizeof(out.text), ", from %s",
			    words_count(ranks, "rank").text);
	else if (processes)
		text_append(out.text, sizeof(out.text), ", from %lld process%s",
			    (long long)processes, processes == 1 ? "" : "es");
	if (hosts > 1)
		text_append(out.text, sizeof(out.text), " on %s", words_count(hosts, "host").text);
	return out;
}

static void print_overview(const struct sheet *sheet)
{
	const json_t *report = sheet->report;
	const json_t *failed = part(sheet, "failed_lookups");
	char more[256] = "";

	if (member_number(report, "reread_bytes") > member_number(report, "bytes_read") / 100)
		text_append(more, sizeof(more), ", of which %s%s had been read before",
			    member_is_true(report, "reread_is_estimate") ? "about " : "",
			    size_of(report, "reread_bytes").text);
	if (has_many_failed_lookups(sheet))
		text_append(more, sizeof(more), ". %s failed, in %s",
			    words_count(member_integer(failed, "count"), "lookup").text,
			    time_of(failed, "dur_ns").text);
	fputc('\n', sheet->out);
	if (!sheet->brief)
		print_runs(sheet, false);
	print_verdict(sheet);
	words_wrap(sheet->out, "", "%s in %s, on %s%s%s: %s written, %s read%s.",
		   words_count(member_integer(report, "requests"), "request").text,
		   words_duration(1e3 * (member_number(report, "end_us") -
					 member_number(report, "start_us")))
			   .text,
		   member_is_true(part(sheet, "summed"), "folded") ? "at least " : "",
		   words_count(member_integer(report, "file_count"), "file").text,
		   callers_of(sheet).text, size_of(report, "bytes_written").text,
		   size_of(report, "bytes_read").text, more);
	if (member_integer(report, "requests") > 0)
		print_overhead(sheet);
}

static bool repeats_advice(const struct sheet *sheet, const json_t *finding)
{
	const json_t *other;
	size_t i;

	json_array_foreach(part(sheet, "findings"), i, other)
		if (strcmp(member_text(other, "advice"), member_text(finding, "advice")) == 0)
			return other != finding;
	return false;
}

static void print_finding(const struct sheet *sheet, const json_t *finding)
{
	bool is_told = sheet->brief && strcmp(member_text(finding, "kind"), "absent_rank") == 0;

	if (is_told)
		words_wrap(sheet->out, "  - ", "Rank %lld never came to %s; see above.",
			   (long long)member_integer(finding, "rank"),
			   member_text(finding, "name"));
	else
		words_wrap(sheet->out, "  - ", "%s", member_text(finding, "text"));
	if (!sheet->brief && !repeats_advice(sheet, finding))
		words_wrap(sheet->out, "    Try: ", "%s", member_text(finding, "advice"));
}

static void print_findings(const struct sheet *sheet)
{
	struct sheet all = *sheet;
	size_t count = json_array_size(part(sheet, "findings"));

	if (!sheet->brief)
		all.most = count;
	if (count > 0)
		fputs("\nFindings\n", sheet->out);
	else if (!sheet->brief)
		fprintf(sheet->out, "\nFindings: %s.\n",
			is_partial(sheet) ? "this part shows none, which says nothing of the rest"
			: has_failed_run(sheet)
				? "no rule applies to what was done before the failure"
				: "none");
	print_rows(&all, part(sheet, "findings"), (int64_t)count, print_finding);
}

static void print_head(const struct sheet *sheet)
{
	struct sheet records = *sheet;

	/* A stuck collective's timeouts differ only in their ranks. */
	if (!sheet->all && json_array_size(part(sheet, "stuck_collectives")) > 0 &&
	    !member_integer(sheet->report, "incident_count"))
		records.most = 1;
	print_stuck_collectives(sheet);
	print_trouble(&records);
	print_overview(sheet);
	print_findings(sheet);
}

static void print_spans(const struct sheet *sheet)
{
	spans_print(sheet->out, sheet->report, sheet->most);
}

static void print_calls(const struct sheet *sheet)
{
	spans_print_calls(sheet->out, sheet->report, sheet->most);
}

static void print_slowest_spans(const struct sheet *sheet)
{
	spans_print_slowest(sheet->out, sheet->report, sheet->most);
}

static void print_scheduling(const struct sheet *sheet)
{
	scheduling_print(sheet->out, sheet->report, sheet->most);
}

/*
 * In the order in which they are printed; conf/flowfs-job.sbatch cuts the report at the first.
 * Where room is short, the tables get their LEAST rows by TURN, and then grow towards WANTED.
 */
static const struct section {
	void (*print)(const struct sheet *sheet);
	size_t turn, least, wanted, brief, all;
} sections[] = {
	{print_ops, 0, 3, 6, 4, SIZE_MAX},   {print_layers, 1, 1, 1, 1, 1},
	{print_datasets, 1, 3, 8, 0, 25},    {print_calls, 8, 3, 5, 0, 100},
	{print_spans, 1, 4, 12, 5, 100},     {print_slowest_spans, 3, 1, 3, 0, 8},
	{print_scheduling, 2, 2, 5, 0, 25},  {print_phases, 3, 4, 24, 0, 1000},
	{print_commands, 4, 2, 4, 0, 25},    {print_processes, 5, 2, 4, 0, 25},
	{print_hosts, 7, 2, 4, 0, 25},       {print_ranks, 9, 2, 4, 0, 25},
	{print_directories, 6, 2, 4, 0, 25}, {print_files, 4, 3, 5, 0, 25},
	{print_lookups, 5, 2, 4, 0, 25},     {print_slowest, 8, 2, 3, 0, 20},
	{print_access, 0, 0, 0, 0, 1},       {print_targets, 4, 2, 6, 0, 1000},
	{print_timeline, 7, 4, 8, 0, 32},
};
#define SECTIONS COUNT_OF(sections)

static size_t lines_of(void (*print)(const struct sheet *), struct sheet sheet, size_t most)
{
	AUTO_FREE char *text = NULL;
	size_t length = 0, lines = 0;

	sheet.most = most;
	sheet.out = most ? open_memstream(&text, &length) : NULL;
	if (!sheet.out)
		return 0;
	print(&sheet);
	fclose(sheet.out);
	for (size_t i = 0; i < length; i++)
		lines += text[i] == '\n';
	return lines;
}

struct plan {
	size_t room; /* lines */
	size_t rows[SECTIONS];
	size_t lines[SECTIONS];
};

static bool grant(struct plan *plan, const struct sheet *sheet, size_t section, size_t rows)
{
	size_t lines = lines_of(sections[section].print, *sheet, rows);

	if (lines > plan->room + plan->lines[section])
		return false;
	plan->room = plan->room + plan->lines[section] - lines;
	plan->lines[section] = lines;
	plan->rows[section] = rows;
	return true;
}

static void share_out(struct plan *plan, const struct sheet *sheet)
{
	for (size_t turn = 0; turn < SECTIONS; turn++) {
		for (size_t i = 0; i < SECTIONS; i++) {
			if (sections[i].turn != turn)
				continue;
			grant(plan, sheet, i, sections[i].least);

			/* A sweep's phases are its result, and come before the lesser tables. */
			if (sections[i].print == print_phases && plan->room > LEAST_TABLE_LINES / 2)
				grant(plan, sheet, i,
				      MIN(plan->rows[i] + plan->room - LEAST_TABLE_LINES / 2,
					  sections[i].wanted));
		}
	}
	for (bool grew = true; grew;) {
		grew = false;
		for (size_t i = 0; i < SECTIONS; i++)
			if (plan->lines[i] > 0 && plan->rows[i] < sections[i].wanted)
				grew |= grant(plan, sheet, i, plan->rows[i] + 1);
	}
}

void report_print(FILE *out, const json_t *report, enum report_length length)
{
	struct sheet sheet = {out, report, length == REPORT_BRIEF ? 3 : 10, length == REPORT_BRIEF,
			      length == REPORT_ALL};
	struct plan plan = {0};

	print_head(&sheet);
	if (part(&sheet, "ior"))
		ior_print(out, part(&sheet, "ior"));
	if (sheet.brief && json_array_size(part(&sheet, "stuck_collectives")) > 0)
		return;
	if (length == REPORT_NORMAL) {
		size_t used = lines_of(print_head, sheet, sheet.most) + 2;

		plan.room = TWO_SCREENS - MIN(used, TWO_SCREENS - LEAST_TABLE_LINES);
		share_out(&plan, &sheet);
	}
	for (size_t i = 0; i < SECTIONS; i++) {
		sheet.most = sheet.all     ? sections[i].all
			     : sheet.brief ? sections[i].brief
					   : plan.rows[i];
		if (sheet.most > 0)
			sections[i].print(&sheet);
	}
	if (length == REPORT_NORMAL && member_integer(report, "requests") > 0)
		fputs("\nFor all tables and more rows, add --all.\n", out);
}
