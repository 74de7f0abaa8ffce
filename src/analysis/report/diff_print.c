/* The comparison as text. */
#include "analysis/report/diff.h"
#include "base/json.h"
#include "base/text.h"
#include "base/words.h"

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
	int64_t samples = member_integer(totals, "repetitions");
	int64_t commands = member_integer(totals, "commands");
	const json_t *sentence;
	char runs[128] = "";
	size_t i;

	if (commands > 1)
		text_append(runs, sizeof(runs), "; %s together",
			    words_count(commands, "different run").text);
	if (samples > 1)
		text_append(runs, sizeof(runs), "; medians of %s, with a spread of %s",
			    words_count(samples, commands > 1 ? "repetition" : "run").text,
			    words_duration(member_number(totals, "spread_ns")).text);
	words_wrap(out, lead, "%s taking %s, %s written, %s read, %s, %s%s",
		   words_count(member_integer(totals, "requests"), "request").text,
		   words_duration(member_number(totals, "dur_ns")).text,
		   units_size(member_integer(totals, "bytes_written")).text,
		   units_size(member_integer(totals, "bytes_read")).text,
		   words_count(member_integer(totals, "timeout_count"), "timeout").text,
		   words_count(member_integer(totals, "dropped"), "lost record").text, runs);
	json_array_foreach(json_object_get(totals, "partial"), i, sentence)
		words_wrap(out, "  Partial: ", "%s", json_string_value(sentence));
	json_array_foreach(json_object_get(totals, "failures"), i, sentence)
		words_wrap(out, "  Failed: ", "%s", json_string_value(sentence));
}

void diff_print(FILE *out, const json_t *diff)
{
	bool has_noise = false;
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
				 member_is_true(item, "regressed")       ? " worse"
				 : member_is_true(item, "within_spread") ? " ~"
									 : "");
		has_noise |= member_is_true(item, "within_spread");
		print_side(out, name, "before", item, "");
		print_side(out, "", "after", item, change);
	}
	fputs("\nThe last column is the change in time for each byte, or else for each request.\n",
	      out);
	if (has_noise)
		fputs("A change with ~ is within the spread of the runs.\n", out);
	json_array_foreach(json_object_get(diff, "reasons"), i, item)
		words_wrap(out, "Regression: ", "%s: %s", member_text(item, "name"),
			   member_text(item, "text"));
}
