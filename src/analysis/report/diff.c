#include "analysis/report/diff.h"

#include "base/json.h"
#include "base/words.h"

/* The few creates of a benchmark easily double from run to run, and mean nothing by it. */
#define LEAST_SHARE 0.02

static json_t *pick(const json_t *object, const char *const *keys)
{
	json_t *picked = json_object();

	for (; *keys; keys++)
		json_object_set_new(picked, *keys, json_integer(member_integer(object, *keys)));
	return picked;
}

static json_t *totals_of(const json_t *report)
{
	static const char *const keys[] = {"requests",      "bytes_read", "bytes_written", "dur_ns",
					   "timeout_count", "dropped",    "blocked_count", NULL};

	return pick(report, keys);
}

static json_t *compare_op(const json_t *before, const json_t *after, double total_ns,
			  double limit_percent)
{
	static const char *const keys[] = {"count",  "errors", "bytes",  "bytes_per_s", "dur_ns",
					   "p50_ns", "p99_ns", "max_ns", NULL};
	json_t *op =
		json_pack("{s:o,s:o}", "before", pick(before, keys), "after", pick(after, keys));

	/* Time for each byte, so that another transfer size is judged by what it achieves. */
	const char *work = member_number(before, "bytes") > 0 && member_number(after, "bytes") > 0
				   ? "bytes"
				   : "count";
	bool regressed = false;
	if (before && after && member_number(before, "dur_ns") > 0) {
		double expected_ns = member_number(before, "dur_ns") / member_number(before, work) *
				     member_number(after, work);
		double lost_ns = member_number(after, "dur_ns") - expected_ns;
		double change = 100 * lost_ns / expected_ns;

		json_object_set_new(op, "change_percent", json_real(change));
		regressed = limit_percent >= 0 && change > limit_percent + 1e-9 &&
			    lost_ns >= MIN(LEAST_SHARE, limit_percent / 100) * total_ns;
	}
	json_object_set_new(op, "regressed", json_boolean(regressed));
	return op;
}

json_t *diff_build(const json_t *before, const json_t *after, double limit_percent)
{
	json_t *before_ops = json_object_get(before, "ops");
	json_t *after_ops = json_object_get(after, "ops");
	json_t *ops = json_copy(after_ops);
	json_t *regressions = json_array();
	const char *name;
	json_t *ignored;

	json_object_update_missing(ops, before_ops);
	json_object_foreach(ops, name, ignored) {
		json_t *op = compare_op(json_object_get(before_ops, name),
					json_object_get(after_ops, name),
					member_number(before, "dur_ns"), limit_percent);

		if (member_is_true(op, "regressed"))
			json_array_append_new(regressions, json_string(name));
		json_object_set_new(ops, name, op);
	}
	if (limit_percent >= 0 &&
	    member_integer(after, "timeout_count") > member_integer(before, "timeout_count"))
		json_array_append_new(regressions, json_string("timeouts"));
	if (limit_percent >= 0 &&
	    member_integer(after, "blocked_count") > member_integer(before, "blocked_count"))
		json_array_append_new(regressions, json_string("blocked"));
	return json_pack("{s:o,s:o,s:o,s:o}", "before", totals_of(before), "after",
			 totals_of(after), "ops", ops, "regressions", regressions);
}

static void print_side(FILE *out, const char *name, const char *side, const json_t *op,
		       const char *change)
{
	const json_t *values = json_object_get(op, side);
	bool ran = member_integer(values, "count") > 0;

	words_row(out, "%-15s %-6s %10lld %11s %9s %9s %s", words_fit(name, 15, false).text, side,
		  (long long)member_integer(values, "count"),
		  member_integer(values, "bytes")
			  ? words_rate(member_number(values, "bytes_per_s")).text
			  : "",
		  ran ? words_duration(member_number(values, "p50_ns")).text : "",
		  ran ? words_duration(member_number(values, "p99_ns")).text : "", change);
}

static void print_totals(FILE *out, const char *lead, const json_t *totals)
{
	words_wrap(out, lead, "%s taking %s, %s written, %s read, %s, %s",
		   words_count(member_integer(totals, "requests"), "request").text,
		   words_duration(member_number(totals, "dur_ns")).text,
		   units_size(member_integer(totals, "bytes_written")).text,
		   units_size(member_integer(totals, "bytes_read")).text,
		   words_count(member_integer(totals, "timeout_count"), "timeout").text,
		   words_count(member_integer(totals, "dropped"), "lost record").text);
}

void diff_print(FILE *out, const json_t *diff)
{
	const char *name;
	json_t *item;
	size_t i;

	print_totals(out, "Before: ", json_object_get(diff, "before"));
	print_totals(out, "After:  ", json_object_get(diff, "after"));
	fprintf(out, "\n%-22s %10s %11s %9s %9s %8s\n", "Operation", "count", "bandwidth", "p50",
		"p99", "time");
	json_object_foreach(json_object_get(diff, "ops"), name, item) {
		char change[32] = "";

		if (json_object_get(item, "change_percent"))
			snprintf(change, sizeof(change), "%+7.0f%%%s",
				 MIN(member_number(item, "change_percent"), 999999),
				 member_is_true(item, "regressed") ? " worse" : "");
		print_side(out, name, "before", item, "");
		print_side(out, "", "after", item, change);
	}
	fputs("\nThe last column is the change in time for each byte, or else for each request.\n",
	      out);
	json_array_foreach(json_object_get(diff, "regressions"), i, item)
		words_wrap(out, "Regression: ", "%s", json_string_value(item));
}
