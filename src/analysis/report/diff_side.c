/* One side of a comparison: which of its runs repeat one another, and which are steps of one job.
 */
#include <math.h>

#include "analysis/reader/runs.h"
#include "analysis/report/diff.h"
#include "analysis/report/report.h"
#include "base/json.h"
#include "base/text.h"

#define ALIKE_SHARE 0.1
#define NAMED_JOBS 8

static int read_runs(struct traces *set, const struct filter *filter, const size_t *numbers,
		     size_t count, json_t *list, struct error *error)
{
	static const char *const keys[] = {
		"requests",      "bytes_read",  "bytes_written", "dur_ns", "timeout_count",
		"blocked_count", "dropped",     "ops",           "errors", "runs",
		"partial",       "unseen_text", "warnings"};
	CLEANUP(traces_closep) struct traces *traces = NULL;
	AUTO_JSON json_t *report = NULL;

	int r = traces_open_runs(&traces, set, numbers, count, 0, error)
			?: report_build(traces, filter, SORT_TIME, &report, error);
	if (r < 0)
		return r;

	json_t *kept = json_object();
	for (size_t i = 0; i < COUNT_OF(keys); i++)
		json_object_set(kept, keys[i], json_object_get(report, keys[i]));
	return json_array_append_new(list, kept) < 0 ? -ENOMEM : 0;
}

static const json_t *command_of(const json_t *report)
{
	return json_object_get(json_array_get(json_object_get(report, "runs"), 0), "command");
}

static bool is_near(const json_t *a, const json_t *b, const char *key)
{
	double one = member_number(a, key), other = member_number(b, key);

	return fabs(one - other) <= ALIKE_SHARE * MAX(one, other);
}

/* A repetition may name a file or a seed of its own. */
static bool repeats(const json_t *a, const json_t *b)
{
	const json_t *ours = json_array_get(command_of(a), 0),
		     *theirs = json_array_get(command_of(b), 0);

	if (ours && json_equal(command_of(a), command_of(b)))
		return true;
	return (ours == theirs || json_equal(ours, theirs)) && is_near(a, b, "requests") &&
	       is_near(a, b, "bytes_read") && is_near(a, b, "bytes_written");
}

static size_t number_at(const json_t *list, size_t index)
{
	return (size_t)json_integer_value(
		json_array_get(list, index % MAX(json_array_size(list), 1)));
}

/* A list for each command, of the numbers of its runs. */
static json_t *sort_by_command(const json_t *reports)
{
	json_t *commands = json_array();

	for (size_t i = 0; i < json_array_size(reports); i++) {
		size_t at = 0;

		while (at < json_array_size(commands) &&
		       !repeats(json_array_get(reports, number_at(json_array_get(commands, at), 0)),
				json_array_get(reports, i)))
			at++;
		if (at == json_array_size(commands))
			json_array_append_new(commands, json_array());
		json_array_append_new(json_array_get(commands, at), json_integer((json_int_t)i));
	}
	return commands;
}

/* A command that ran less often than the others, such as a job's setup, is taken again. */
static int read_together(struct traces *set, const struct filter *filter, const json_t *commands,
			 json_t *repetitions, struct error *error)
{
	size_t count = json_array_size(commands), most = 0;
	AUTO_FREE size_t *numbers = calloc(count + 1, sizeof(*numbers));
	int r = numbers ? 0 : -ENOMEM;

	for (size_t i = 0; i < count; i++)
		most = MAX(most, json_array_size(json_array_get(commands, i)));
	for (size_t turn = 0; r == 0 && turn < most; turn++) {
		for (size_t i = 0; i < count; i++)
			numbers[i] = number_at(json_array_get(commands, i), turn);
		r = read_runs(set, filter, numbers, count, repetitions, error);
	}
	return r;
}

static void add_warning(json_t *warnings, json_t *warning)
{
	json_object_set(warnings, member_text(warning, "text"), warning);
}

static void warn_of_rivals(const struct runs_found *runs, json_t *warnings)
{
	AUTO_JSON json_t *jobs = json_object();
	const struct run *latest = runs->list;
	char list[NAMED_JOBS * 132] = "", text[sizeof(list) + 128];
	const char *job;
	json_t *ignored;
	size_t named = 0;

	for (const struct run *run = runs->list + 1; run < runs->list + runs->count; run++) {
		if (run->start_us < latest->end_us && *run->job && *latest->job &&
		    strcmp(run->job, latest->job) != 0) {
			json_object_set_new_nocheck(jobs, latest->job, json_true());
			json_object_set_new_nocheck(jobs, run->job, json_true());
		}
		latest = run->end_us > latest->end_us ? run : latest;
	}
	json_object_foreach(jobs, job, ignored)
		if (named++ <= NAMED_JOBS)
			text_append(list, sizeof(list), "%s%s", *list ? ", " : "",
				    named > NAMED_JOBS ? "..." : job);
	if (!named)
		return;
	snprintf(
		text, sizeof(text),
		"the traces are from %zu different jobs (%s) that overlap, and may have slowed each other",
		named, list);

	AUTO_JSON json_t *warning =
		json_pack("{s:s,s:o}", "kind", "mixed_jobs", "text", printable_json(text));
	add_warning(warnings, warning);
}

static json_t *list_warnings(const struct runs_found *runs, const json_t *reports)
{
	AUTO_JSON json_t *warnings = json_object();
	json_t *list = json_array(), *report, *warning;
	const char *text;
	size_t i, j;

	json_array_foreach(reports, i, report)
		json_array_foreach(json_object_get(report, "warnings"), j, warning)
			add_warning(warnings, warning);
	warn_of_rivals(runs, warnings);
	json_object_foreach(warnings, text, warning)
		json_array_append(list, warning);
	return list;
}

int diff_read_side(struct traces *traces, const struct filter *filter, json_t **side,
		   struct error *error)
{
	const struct runs_found *runs = traces_runs(traces);
	AUTO_JSON json_t *reports = json_array();
	int64_t requests = 0;
	int r = 0;

	if (!runs || !reports)
		return error_set(error, -ENOMEM, "out of memory");
	for (size_t i = 0; r == 0 && i < runs->count; i++) {
		r = read_runs(traces, filter, &i, 1, reports, error);
		requests += member_integer(json_array_get(reports, i), "requests");
	}
	if (r < 0)
		return r;

	AUTO_JSON json_t *commands = sort_by_command(reports);
	bool has_steps = json_array_size(commands) > 1;
	AUTO_JSON json_t *repetitions = has_steps ? json_array() : json_incref(reports);
	if (has_steps)
		r = read_together(traces, filter, commands, repetitions, error);
	if (r < 0)
		return r;
	*side = json_pack("{s:O,s:I,s:I,s:I,s:o}", "repetitions", repetitions, "runs",
			  (json_int_t)runs->count, "commands",
			  (json_int_t)json_array_size(commands), "requests", (json_int_t)requests,
			  "warnings", list_warnings(runs, reports));
	return *side ? 0 : error_set(error, -ENOMEM, "out of memory");
}
