/* What went wrong, with which the text opens. */
#include <string.h>

#include "analysis/hangs/incidents.h"
#include "analysis/reader/partial.h"
#include "analysis/sums/spans.h"
#include "analysis/sums/stack_groups.h"
#include "analysis/text/sheet.h"

#define SHOWN_INCIDENTS 3

static void print_incident(const struct sheet *sheet, const json_t *incident)
{
	const json_t *line;
	size_t i;

	fprintf(sheet->out, "%s\n", member_text(incident, "title"));
	json_array_foreach(json_object_get(incident, "lines"), i, line) {
		char lead[32];

		snprintf(lead, sizeof(lead), "  %-12s ", member_text(line, "label"));
		words_wrap(sheet->out, lead, "%s", member_text(line, "text"));
	}
	fputc('\n', sheet->out);
}

static void print_incidents(const struct sheet *sheet)
{
	AUTO_JSON json_t *shown = incidents_gravest(part(sheet, "incidents"),
						    sheet->brief ? SHOWN_INCIDENTS : sheet->most);
	int64_t others =
		member_integer(sheet->report, "incident_count") - (int64_t)json_array_size(shown);

	for (size_t i = 0; i < json_array_size(shown); i++)
		print_incident(sheet, json_array_get(shown, i));
	if (others > 0)
		fprintf(sheet->out, "And %s, which flowfs report --json lists.\n\n",
			words_count(others, "lesser hang").text);
}

static void print_timeout(const struct sheet *sheet, const json_t *record)
{
	char fate[128] = "it never returned";
	const char *error = member_text(record, "late_error");
	const char *wchan = member_text(record, "wchan");

	if (record_is_of_span(record)) {
		span_print_timeout(sheet->out, record);
		if (*stack_own_text(record))
			words_wrap(sheet->out, "    ", "at %s", stack_words(record).text);
		return;
	}
	if (member_is_true(record, "unfinished")) {
		words_wrap(sheet->out, "  - ", "%s: cut off by its thread's death after %s",
			   words_request(record).text, time_of(record, "dur_ns").text);
		return;
	}
	if (json_object_get(record, "late_ret"))
		snprintf(fate, sizeof(fate), "it %s%s after %s",
			 *error ? "failed with " : "succeeded", error,
			 time_of(record, "late_dur_ns").text);
	else if (member_is_true(record, "end_unrecorded"))
		snprintf(fate, sizeof(fate), "its end was not recorded");
	words_wrap(sheet->out, "  - ", "%s%s%s: %s after %s%s%s; %s", words_request(record).text,
		   json_object_get(record, "within") ? "," : "", words_within(record).text,
		   strcmp(member_text(record, "type"), "slow") == 0 ? "slow" : "timed out",
		   time_of(record, "age_ns").text, *wchan ? " in " : "", wchan, fate);
}

static void print_blocked(const struct sheet *sheet, const json_t *record)
{
	words_wrap(sheet->out, "  - ", "%s: still waiting after %s%s", words_blocked(record).text,
		   time_of(record, "age_ns").text,
		   json_object_get(record, "action") ? ", past its deadline" : "");
}

static void print_error(const struct sheet *sheet, const json_t *error)
{
	words_wrap(sheet->out, "  - ", "%s: %s%s, %s, first on %s (flow %lld)",
		   member_text(error, "op"), member_text(error, "error"),
		   member_is_true(error, "injected") ? " (injected)" : "",
		   words_count(member_integer(error, "count"), "time").text,
		   words_fit(member_text(error, "path"), 160, false).text,
		   (long long)member_integer(error, "flow"));
}

static void print_unfinished(const struct sheet *sheet)
{
	AUTO_JSON json_t *slow = json_array();
	const json_t *record;
	size_t count = json_array_size(part(sheet, "unfinished"));
	size_t i;

	json_array_foreach(part(sheet, "unfinished"), i, record)
		if (strcmp(member_text(record, "type"), "timeout") != 0)
			json_array_append(slow, (json_t *)record);
	if (json_array_size(slow) == 0 && member_integer(sheet->report, "incident_count"))
		return;
	fprintf(sheet->out, "Never finished: %zu%s\n", count,
		json_array_size(slow) < count ? ", counting timeouts above" : "");
	print_rows(sheet, slow, (int64_t)json_array_size(slow), print_timeout);
}

/* Errors that are only the timeouts over again tell nothing new. */
static bool errors_are_timeouts(const struct sheet *sheet)
{
	const json_t *error;
	int64_t count = 0;
	size_t i;

	json_array_foreach(part(sheet, "errors"), i, error) {
		if (strcmp(member_text(error, "error"), "ETIMEDOUT") != 0 ||
		    member_is_true(error, "injected"))
			return false;
		count += member_integer(error, "count");
	}
	return count == member_integer(sheet->report, "timeout_count");
}

static void print_records(const struct sheet *sheet)
{
	FILE *out = sheet->out;
	int64_t timeouts = member_integer(sheet->report, "timeout_count");
	int64_t blocked = member_integer(sheet->report, "blocked_count");
	int64_t injected = member_integer(sheet->report, "injected");
	size_t unfinished = json_array_size(part(sheet, "unfinished"));
	size_t errors = json_array_size(part(sheet, "errors"));

	if (timeouts) {
		fprintf(out, "Timeouts: %lld\n", (long long)timeouts);
		print_rows(sheet, part(sheet, "timeouts"), timeouts, print_timeout);
	}
	if (blocked) {
		fprintf(out, "Blocked in the kernel: %s\n", words_count(blocked, "thread").text);
		print_rows(sheet, part(sheet, "blocked"), blocked, print_blocked);
	}
	if (unfinished)
		print_unfinished(sheet);
	if (errors && !errors_are_timeouts(sheet)) {
		fputs("Errors:\n", out);
		print_rows(sheet, part(sheet, "errors"), (int64_t)errors, print_error);
	}
	if (!timeouts && !blocked && !unfinished && !errors && !is_partial(sheet) &&
	    !has_failed_run(sheet))
		fputs("No timeouts, unfinished requests, errors or lost records.\n", out);
	spans_print_open(out, sheet->report, sheet->most);
	if (injected)
		words_wrap(out, "", "Rehearsal: a rule injected a delay or an error into %s.",
			   words_count(injected, "request").text);
}

void print_trouble(const struct sheet *sheet)
{
	partial_print(sheet->out, sheet->report);
	if (is_partial(sheet) && member_integer(sheet->report, "incident_count"))
		fputc('\n', sheet->out);
	print_incidents(sheet);
	print_runs(sheet, true);
	print_records(sheet);
	if (part(sheet, "summed"))
		words_wrap(sheet->out, "Summed: ", "%s",
			   member_text(part(sheet, "summed"), "text"));
}
