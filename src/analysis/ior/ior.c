#include "analysis/ior/ior.h"

#include <inttypes.h>
#include <math.h>

#include "analysis/ior/ior_phases.h"
#include "analysis/ior/ior_summary.h"
#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "base/words.h"

#define ROUNDING 0.00005 /* IOR prints four decimals */
#define SAME_BANDWIDTH 0.1
#define BYTES_MAX 9e18

/* What IOR moved in a phase, give or take SLACK. */
struct ior_claim {
	bool known;
	bool stonewalled;
	double bytes;
	double slack;
};

/* The summary has no byte count for a phase. Bandwidth times time shows whether it was cut off. */
static struct ior_claim claim_of(const struct ior_phase *phase, const struct ior_phase *before)
{
	const json_t *given = phase->parameters;
	bool checks = phase->access == IOR_CHECK;
	bool follows = checks && before && before->access == IOR_WRITE;
	const json_t *result = follows ? before->result : phase->result;
	double planned = (double)phase->tasks * member_number(given, "blockSize") *
			 member_number(given, "segmentCount");
	double rate = member_number(result, "bwMiB");
	double seconds = member_number(result, "totalTime");
	struct ior_claim moved = {true, true, rate * seconds * MIB,
				  (rate + seconds) * ROUNDING * MIB};

	if (!result && (follows || !checks))
		return (struct ior_claim){0};
	if (planned <= 0 || planned > BYTES_MAX)
		return (struct ior_claim){0};
	if (member_integer(given, "deadlineForStonewall") > 0 && rate > 0 && seconds >= 0 &&
	    moved.bytes + moved.slack < planned)
		return moved;
	return (struct ior_claim){.known = true, .bytes = planned};
}

static bool agrees(const struct ior_phase *phase, const struct ior_claim *claim)
{
	return claim->known && fabs((double)phase->bytes - claim->bytes) <= claim->slack;
}

static double trace_rate(const struct ior_phase *phase)
{
	double seconds = ((double)phase->end_us - (double)phase->start_us) / 1e6;

	return seconds > 0 ? (double)phase->bytes / seconds : 0;
}

static const char *why_bytes_differ(const struct ior_run *run, const struct ior_phase *phase,
				    const struct ior_claim *claim, bool filtered)
{
	bool posix = strcasecmp(member_text(phase->parameters, "api"), "POSIX") == 0;
	bool fewer = (double)phase->bytes < claim->bytes;

	if (member_integer(phase->parameters, "dryRun"))
		return "This was a dry run, which moves no data.";
	if (fewer && filtered)
		return "The filter leaves requests out.";
	if (fewer && run->summed && run->dropped == 0)
		return "Sums do not say which phase a request was of: trace without --min-duration.";
	if (phase->processes == 0)
		return "The trace has nothing of this phase. Is it of the same run, and was IOR's "
		       "file in the traced directory?";
	if (fewer && phase->errors > 0)
		return "Requests failed, and moved nothing.";
	if (fewer && run->dropped > 0)
		return "Records were dropped: raise --buffer-size.";
	if (fewer && phase->processes < phase->tasks)
		return "Some tasks are not in the trace: give the trace of every host.";
	if (fewer && run->unseen)
		return "The shortcut could not see everything: run without --shortcut.";
	if (run->cached)
		return "The kernel's cache absorbs requests and reads ahead: use --cache none.";
	if (!posix)
		return "This API adds, merges or caches transfers before they are traced.";
	if (phase->access == IOR_CHECK && member_integer(phase->parameters, "deadlineForStonewall"))
		return "Stonewalling ends the check at a point of its own.";
	return "The trace may be of another run, be incomplete, or lack the category data.";
}

static const char *why_rates_differ(const struct ior_run *run, const struct ior_phase *phase)
{
	double theirs = member_number(phase->result, "bwMiB") * MIB;
	double ours = trace_rate(phase);

	if (theirs <= 0 || fabs(ours - theirs) <= SAME_BANDWIDTH * theirs)
		return NULL;
	if (run->hosts.count > 1)
		return "The trace's time spans several hosts, so any offset of their clocks is in it.";
	if (ours > theirs)
		return "IOR's time is longer: it also has the path's lookup, the trips through the "
		       "kernel at both ends, and waits for other tasks.";
	return "The trace's time is longer: IOR corrects its tasks' clocks by an estimate, and "
	       "times only its own calls.";
}

static json_t *explain(const struct ior_run *run, const struct ior_phase *phase,
		       const struct ior_claim *claim, bool filtered)
{
	const char *reasons[] = {
		phase->access == IOR_CHECK
			? "With -W, IOR reads back what it wrote, and does not report that."
			: NULL,
		claim->stonewalled
			? "Stonewalling ended it early, so IOR's bytes are its bandwidth "
			  "times its rounded time."
			: NULL,
		!claim->known           ? "The summary has no result for it."
		: !agrees(phase, claim) ? why_bytes_differ(run, phase, claim, filtered)
					: why_rates_differ(run, phase),
	};
	json_t *list = json_array();

	for (size_t i = 0; i < COUNT_OF(reasons); i++)
		if (reasons[i])
			json_array_append_new(list, json_string(reasons[i]));
	return list;
}

static json_t *phase_json(const struct ior_run *run, size_t number, bool filtered)
{
	static const char *const names[] = {"write", "check", "read"};
	const struct ior_phase *phase = intern_at(&run->phases, number);
	struct ior_claim claim =
		claim_of(phase, number ? intern_at(&run->phases, number - 1) : NULL);
	json_t *json = json_pack(
		"{s:I,s:I,s:s,s:I,s:I,s:I,s:I,s:I,s:I,s:I,s:f,s:o}", "test",
		(json_int_t)phase->test, "repetition", (json_int_t)phase->repetition, "access",
		names[phase->access], "tasks", (json_int_t)phase->tasks, "trace_tasks",
		(json_int_t)phase->processes, "start_us", (json_int_t)phase->start_us, "end_us",
		(json_int_t)phase->end_us, "trace_requests", (json_int_t)phase->requests,
		"trace_errors", (json_int_t)phase->errors, "trace_bytes", (json_int_t)phase->bytes,
		"trace_bytes_per_s", trace_rate(phase), "explanations",
		explain(run, phase, &claim, filtered));

	if (claim.known) {
		json_object_set_new(json, "ior_bytes", json_integer(llround(claim.bytes)));
		json_object_set_new(json, "stonewalled", json_boolean(claim.stonewalled));
		json_object_set_new(json, "bytes_agree", json_boolean(agrees(phase, &claim)));
	}
	if (member_number(phase->result, "bwMiB") > 0)
		json_object_set_new(json, "ior_bytes_per_s",
				    json_real(member_number(phase->result, "bwMiB") * MIB));
	return json;
}

static json_t *notes_json(const struct ior_run *run)
{
	json_t *notes = json_array();

	if (run->cut)
		json_array_append_new(notes,
				      json_string("The summary is cut short: IOR was aborted, "
						  "or is still running."));
	if (run->other_processes > 0)
		json_array_append_new(notes,
				      json_sprintf("Other processes that used IOR's files are "
						   "left out: %zu.",
						   run->other_processes));
	if (run->other_bytes > 0)
		json_array_append_new(notes,
				      json_sprintf("IOR's tasks moved another %s, which fits no "
						   "phase of the summary.",
						   units_size(run->other_bytes).text));
	return notes;
}

static json_t *comparison_json(const struct ior_run *run, bool filtered)
{
	json_t *phases = json_array();

	for (size_t i = 0; i < run->phases.count; i++) {
		const struct ior_phase *phase = intern_at(&run->phases, i);

		if (phase->result || phase->processes > 0)
			json_array_append_new(phases, phase_json(run, i, filtered));
	}
	return json_pack("{s:o,s:b,s:o,s:o}", "command",
			 printable_json(member_text(run->summary, "Command line")), "cut_short",
			 run->cut, "phases", phases, "notes", notes_json(run));
}

int ior_compare(const char *path, struct traces *traces, const struct filter *filter,
		json_t **comparison, struct error *error)
{
	struct ior_run run = {.phases = INTERN_OF(struct ior_phase), .hosts = INTERN_OF(char)};
	AUTO_JSON json_t *summary = NULL;

	int r = ior_summary_load(path, &summary, &run.cut, error);
	if (r < 0)
		return r;

	run.summary = summary;
	r = ior_phases_find(&run, traces, filter, error);
	if (r == 0)
		*comparison = comparison_json(&run, filter && !filter_is_empty(filter));
	intern_free(&run.phases);
	intern_free(&run.hosts);
	return r == 0 && !*comparison ? error_set(error, -ENOMEM, "out of memory") : r;
}

static struct units_text cell(const json_t *phase, const char *key)
{
	const json_t *value = json_object_get(phase, key);
	struct units_text shown = {"-"};

	if (json_is_integer(value))
		return units_size((uint64_t)json_integer_value(value));
	if (value)
		snprintf(shown.text, sizeof(shown.text), "%.1f", json_number_value(value) / MIB);
	return shown;
}

/* Numbers the phase's explanations as footnotes, each of which is in FOOTNOTES once. */
static void print_phase(FILE *out, const json_t *phase, json_t *footnotes)
{
	const char *verdict = !json_object_get(phase, "bytes_agree") ? "-"
			      : member_is_true(phase, "bytes_agree") ? "yes"
								     : "NO";
	const json_t *explanations = json_object_get(phase, "explanations");
	char marks[32] = "";

	for (size_t i = 0; i < json_array_size(explanations); i++) {
		const char *text = json_string_value(json_array_get(explanations, i));

		if (!json_object_get(footnotes, text))
			json_object_set_new(
				footnotes, text,
				json_integer((json_int_t)json_object_size(footnotes) + 1));
		text_append(marks, sizeof(marks), "%s%" PRId64, i ? "," : "  ",
			    member_integer(footnotes, text));
	}
	fprintf(out, "  %4" PRId64 " %4" PRId64 " %-5s %11s %11s %5s %10s %11s%s\n",
		member_integer(phase, "test"), member_integer(phase, "repetition"),
		member_text(phase, "access"), cell(phase, "ior_bytes").text,
		cell(phase, "trace_bytes").text, verdict, cell(phase, "ior_bytes_per_s").text,
		cell(phase, "trace_bytes_per_s").text, marks);
}

void ior_print(FILE *out, const json_t *comparison)
{
	const json_t *phases = json_object_get(comparison, "phases");
	const json_t *notes = json_object_get(comparison, "notes");
	AUTO_JSON json_t *footnotes = json_object();
	const char *text;
	json_t *number;

	fputs("IOR beside the trace\n"
	      "  test  rep phase   IOR bytes trace bytes  same  IOR MiB/s trace MiB/s  see\n",
	      out);
	for (size_t i = 0; i < json_array_size(phases); i++)
		print_phase(out, json_array_get(phases, i), footnotes);
	json_object_foreach(footnotes, text, number) {
		char label[32];

		snprintf(label, sizeof(label), "  %lld. ", json_integer_value(number));
		words_wrap(out, label, "%s", text);
	}
	for (size_t i = 0; i < json_array_size(notes); i++)
		words_wrap(out, "  ", "%s", json_string_value(json_array_get(notes, i)));
}
