#include "analysis/report/diff.h"

#include <math.h>
#include <stdarg.h>

#include "analysis/sums/tallies.h"
#include "base/json.h"
#include "base/words.h"

/* The few creates of a benchmark easily double from run to run, and mean nothing by it. */
#define LEAST_SHARE 0.02
#define FAR_LESS 0.5
#define LEAST_BYTES_PER_REQUEST 100 /* of a job whose work is its data */
#define NAMED_ERRORS 10

struct gate {
	const json_t *before, *after; /* their repetitions */
	double limit;                 /* a share; negative if there is no gate */
	double *values;               /* room for one of each repetition */
	double explained_ns;          /* what the operations that regressed have lost */
	json_t *regressions, *reasons;
};

/* One quantity over a side's repetitions. */
struct figure {
	double median;
	double low, high; /* from five on, without the lowest and the highest quarter */
	double most;
};

/* Gives NAN for a repetition that has no such quantity. */
typedef double quantity(const json_t *report, const char *name, const char *key);

static int by_value(const void *left, const void *right)
{
	return COMPARE(*(const double *)left, *(const double *)right);
}

static struct figure measure(const struct gate *gate, const json_t *side, quantity *get,
			     const char *name, const char *key)
{
	double *values = gate->values;
	size_t count = 0;

	for (size_t i = 0; i < json_array_size(side); i++) {
		values[count] = get(json_array_get(side, i), name, key);
		count += !isnan(values[count]);
	}
	if (count == 0)
		return (struct figure){0};
	qsort(values, count, sizeof(*values), by_value);

	size_t trimmed = (count - 1) / 4;
	return (struct figure){(values[(count - 1) / 2] + values[count / 2]) / 2, values[trimmed],
			       values[count - 1 - trimmed], values[count - 1]};
}

static double of_total(const json_t *report, const char *unused, const char *key)
{
	(void)unused;
	return member_number(report, key);
}

static double of_op(const json_t *report, const char *op, const char *key)
{
	return member_number(json_object_get(json_object_get(report, "ops"), op), key);
}

static double time_for_each(const json_t *report, const char *op, const char *work)
{
	return of_op(report, op, work) > 0 ? of_op(report, op, "dur_ns") / of_op(report, op, work)
					   : NAN;
}

static double requests_without_data(const json_t *report, const char *unused, const char *key)
{
	return of_total(report, unused, key) - of_op(report, "read", "count") -
	       of_op(report, "write", "count");
}

static double errors_of(const json_t *report, const char *op, const char *name)
{
	const json_t *error;
	double count = 0;
	size_t i;

	json_array_foreach(json_object_get(report, "errors"), i, error)
		if (strcmp(member_text(error, "op"), op) == 0 &&
		    strcmp(member_text(error, "error"), name) == 0)
			count += member_number(error, "count");
	return count;
}

struct change {
	struct figure before, after;
};

static struct change compare(const struct gate *gate, quantity *get, const char *name,
			     const char *key)
{
	return (struct change){measure(gate, gate->before, get, name, key),
			       measure(gate, gate->after, get, name, key)};
}

static double growth(struct change change)
{
	return change.after.median - change.before.median;
}

static double spread_of(struct figure figure)
{
	return figure.high - figure.low;
}

/* A few runs of one job often have ranges that are apart by chance, but then not by much. */
static bool is_within_spread(const struct gate *gate, struct change change)
{
	double margin = 1 + (fmax(gate->limit, 0) / 2);

	return spread_of(change.before) + spread_of(change.after) > 0 &&
	       change.after.low <= margin * change.before.high &&
	       change.before.low <= margin * change.after.high;
}

static bool has_grown(const struct gate *gate, struct change change)
{
	return gate->limit >= 0 && growth(change) > (gate->limit + 1e-11) * change.before.median &&
	       !is_within_spread(gate, change);
}

PRINTF_LIKE(3, 4) static void reject(struct gate *gate, const char *name, const char *format, ...)
{
	const json_t *last = json_array_get(gate->reasons, json_array_size(gate->reasons) - 1);
	char text[2 * KIB];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (!last || strcmp(member_text(last, "name"), name) != 0)
		json_array_append_new(gate->regressions, json_string(name));
	json_array_append_new(gate->reasons,
			      json_pack("{s:s,s:o}", "name", name, "text", printable_json(text)));
}

static json_t *medians(const struct gate *gate, const json_t *side, quantity *get, const char *name,
		       const char *const *keys)
{
	json_t *picked = json_object();

	for (; *keys; keys++)
		json_object_set_new(picked, *keys,
				    whole_json(measure(gate, side, get, name, *keys).median));
	return picked;
}

static json_t *compare_op(struct gate *gate, const char *name)
{
	static const char *const keys[] = {"count",  "errors", "bytes",  "bytes_per_s", "dur_ns",
					   "p50_ns", "p99_ns", "max_ns", NULL};
	json_t *op = json_pack("{s:o,s:o,s:b}", "before",
			       medians(gate, gate->before, of_op, name, keys), "after",
			       medians(gate, gate->after, of_op, name, keys), "regressed", false);

	/* Time for each byte, so that another transfer size is judged by what it achieves. */
	struct change bytes = compare(gate, of_op, name, "bytes");
	bool moves = bytes.before.median > 0 && bytes.after.median > 0;
	struct change work = moves ? bytes : compare(gate, of_op, name, "count");
	struct change each = compare(gate, time_for_each, name, moves ? "bytes" : "count");
	if (work.before.median <= 0 || work.after.median <= 0 || each.before.median <= 0)
		return op;

	double percent = 100 * growth(each) / each.before.median;
	double lost_ns = growth(each) * work.after.median;
	struct figure total = measure(gate, gate->before, of_total, NULL, "dur_ns");
	json_object_set_new(op, "change_percent", json_real(percent));
	json_object_set_new(op, "within_spread", json_boolean(is_within_spread(gate, each)));
	if (has_grown(gate, each) && lost_ns >= MIN(LEAST_SHARE, gate->limit) * total.median &&
	    lost_ns >= spread_of(total) / 2) {
		json_object_set_new(op, "regressed", json_true());
		gate->explained_ns += lost_ns;
		reject(gate, name, "it takes %.0f%% longer for each %s, which costs %s", percent,
		       moves ? "byte" : "request", words_duration(lost_ns).text);
	}
	return op;
}

static json_t *compare_ops(struct gate *gate)
{
	json_t *ops = json_object();
	const json_t *report;
	const char *name;
	json_t *ignored;
	size_t i;

	json_array_foreach(gate->after, i, report)
		json_object_update_missing(ops, json_object_get(report, "ops"));
	json_array_foreach(gate->before, i, report)
		json_object_update_missing(ops, json_object_get(report, "ops"));
	json_object_foreach(ops, name, ignored)
		json_object_set_new(ops, name, compare_op(gate, name));
	return ops;
}

/* Where slower operations account for the growth, they have been named already. */
static void judge_time(struct gate *gate, json_t *ops)
{
	struct change time = compare(gate, of_total, NULL, "dur_ns"), rest = time;
	const char *name, *culprit = "";
	double most_ns = -INFINITY;
	json_t *op;

	rest.after.median -= gate->explained_ns;
	rest.after.low -= gate->explained_ns;
	rest.after.high -= gate->explained_ns;
	if (!has_grown(gate, rest))
		return;
	json_object_foreach(ops, name, op) {
		double grown_ns = growth(compare(gate, of_op, name, "dur_ns"));

		if (grown_ns > most_ns && !member_is_true(op, "regressed")) {
			most_ns = grown_ns;
			culprit = name;
		}
	}

	struct change count = compare(gate, of_op, culprit, "count");
	reject(gate, "io_time",
	       "the time in I/O grew from %s to %s. %s%.64s adds %s, in %s where there were %.0f",
	       words_duration(time.before.median).text, words_duration(time.after.median).text,
	       count.before.median > 0 ? "The operation " : "The new operation ", culprit,
	       words_duration(fmax(most_ns, 0)).text,
	       words_count(llround(count.after.median), "request").text, count.before.median);
}

/* One run in five that hangs is no noise, so the worst runs are compared. */
static void judge_waits(struct gate *gate, const char *name, const char *key, const char *noun)
{
	struct change waits = compare(gate, of_total, NULL, key);

	if (waits.after.most > waits.before.most)
		reject(gate, name, "%s in a run, where there were %.0f",
		       words_count(llround(waits.after.most), noun).text, waits.before.most);
}

static void judge_errors(struct gate *gate)
{
	AUTO_JSON json_t *judged = json_object();
	const json_t *report, *error;
	size_t i, j, named = 0;

	json_array_foreach(gate->after, i, report) {
		json_array_foreach(json_object_get(report, "errors"), j, error) {
			const char *op = member_text(error, "op"),
				   *name = member_text(error, "error");
			char key[160];

			snprintf(key, sizeof(key), "%.64s %.64s", op, name);
			if (named == NAMED_ERRORS || json_object_get(judged, key))
				continue;
			json_object_set_new_nocheck(judged, key, json_true());

			struct change count = compare(gate, errors_of, op, name);
			if (count.before.most > 0 &&
			    (count.after.median <= count.before.most || !has_grown(gate, count)))
				continue;
			named++;
			reject(gate, "errors", "%s failed with %s up to %s in a run, and before %s",
			       op, name, words_count(llround(count.after.most), "time").text,
			       count.before.most > 0
				       ? words_count(llround(count.before.most), "time").text
				       : "never");
		}
	}
}

static bool is_far_less(struct change work)
{
	return work.before.median > 0 && work.after.median <= FAR_LESS * work.before.median &&
	       work.after.high < work.before.low;
}

/* Fewer requests for the same bytes are a gain. */
static void judge_work(struct gate *gate)
{
	static const char *const keys[] = {"bytes_written", "bytes_read"};
	const struct change moved[] = {compare(gate, of_total, NULL, keys[0]),
				       compare(gate, of_total, NULL, keys[1])};
	double bytes = moved[0].before.median + moved[1].before.median;
	struct change others = compare(gate, requests_without_data, NULL, "requests");

	for (size_t i = 0; i < COUNT_OF(keys); i++)
		if (is_far_less(moved[i]) && moved[i].before.median >= LEAST_SHARE * bytes)
			reject(gate, "less_work", "%s were %s, and before %s",
			       units_size((uint64_t)moved[i].after.median).text,
			       i ? "read" : "written",
			       units_size((uint64_t)moved[i].before.median).text);
	if (bytes < LEAST_BYTES_PER_REQUEST * others.before.median && is_far_less(others))
		reject(gate, "less_work", "%s for metadata, where there were %.0f",
		       words_count(llround(others.after.median), "request").text,
		       others.before.median);
}

static bool list_has(const json_t *list, const json_t *item)
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (json_equal(json_array_get(list, i), item))
			return true;
	return false;
}

static void add_once(json_t *list, json_t *item)
{
	if (!list_has(list, item))
		json_array_append(list, item);
}

static void add_failures(json_t *failures, const json_t *report)
{
	const json_t *run;
	size_t i;

	json_array_foreach(json_object_get(report, "runs"), i, run) {
		const char *program =
			json_string_value(json_array_get(json_object_get(run, "command"), 0));
		AUTO_JSON json_t *text =
			json_sprintf("%s %s", words_fit(program ?: "the command", 64, false).text,
				     member_text(run, "ending"));

		if (member_is_true(run, "failed"))
			add_once(failures, text);
	}
}

static json_t *totals_of(const struct gate *gate, const json_t *side)
{
	static const char *const keys[] = {"requests",      "bytes_read", "bytes_written", "dur_ns",
					   "timeout_count", "dropped",    "blocked_count", NULL};
	const json_t *repetitions = json_object_get(side, "repetitions"), *report;
	json_t *totals = medians(gate, repetitions, of_total, NULL, keys);
	json_t *partial = json_array(), *failures = json_array(), *sentence;
	bool has_unseen = false;
	size_t i, j;

	/* Each run's words for what was unseen have its own pids. */
	json_array_foreach(repetitions, i, report) {
		const json_t *unseen = json_object_get(report, "unseen_text");

		json_array_foreach(json_object_get(report, "partial"), j, sentence)
			if (!has_unseen || !json_equal(sentence, unseen))
				add_once(partial, sentence);
		has_unseen |= unseen != NULL;
		add_failures(failures, report);
	}
	json_object_update_new(
		totals,
		json_pack(
			"{s:O,s:O,s:I,s:o,s:o,s:o}", "runs", json_object_get(side, "runs"),
			"commands", json_object_get(side, "commands"), "repetitions",
			(json_int_t)json_array_size(repetitions), "spread_ns",
			whole_json(spread_of(measure(gate, repetitions, of_total, NULL, "dur_ns"))),
			"partial", partial, "failures", failures));
	return totals;
}

static bool is_unseen_text(const json_t *repetitions, const json_t *sentence)
{
	for (size_t i = 0; i < json_array_size(repetitions); i++) {
		const json_t *unseen =
			json_object_get(json_array_get(repetitions, i), "unseen_text");

		if (unseen && (!sentence || json_equal(unseen, sentence)))
			return true;
	}
	return false;
}

/* What is missing on the later side alone could hide any growth. */
static void judge_sides(struct gate *gate, const json_t *before, const json_t *after)
{
	const json_t *sentence;
	size_t i;

	json_array_foreach(json_object_get(after, "failures"), i, sentence)
		reject(gate, "failed", "%s", json_string_value(sentence));
	json_array_foreach(json_object_get(after, "partial"), i, sentence)
		if (!list_has(json_object_get(before, "partial"), sentence) &&
		    !(is_unseen_text(gate->after, sentence) && is_unseen_text(gate->before, NULL)))
			reject(gate, "partial", "%s", json_string_value(sentence));
}

json_t *diff_build(const json_t *before, const json_t *after, double limit_percent)
{
	struct gate gate = {.before = json_object_get(before, "repetitions"),
			    .after = json_object_get(after, "repetitions"),
			    .limit = limit_percent / 100};
	AUTO_FREE double *values = gate.values = calloc(
		json_array_size(gate.before) + json_array_size(gate.after) + 1, sizeof(double));
	if (!values)
		return NULL;

	json_t *earlier = totals_of(&gate, before), *later = totals_of(&gate, after);
	gate.regressions = json_array();
	gate.reasons = json_array();

	json_t *ops = compare_ops(&gate);
	if (limit_percent >= 0) {
		judge_time(&gate, ops);
		judge_waits(&gate, "timeouts", "timeout_count", "timeout");
		judge_waits(&gate, "blocked", "blocked_count", "blocked thread");
		judge_errors(&gate);
		judge_work(&gate);
		judge_sides(&gate, earlier, later);
	}
	return json_pack("{s:o,s:o,s:o,s:o,s:o}", "before", earlier, "after", later, "ops", ops,
			 "regressions", gate.regressions, "reasons", gate.reasons);
}
