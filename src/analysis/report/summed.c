/* What a report cannot say of requests that are known only by their sums. */
#include "analysis/report/parts.h"
#include "base/json.h"
#include "base/text.h"
#include "base/words.h"

static void delete_keys(json_t *object, const char *const *keys)
{
	for (; *keys; keys++)
		json_object_del(object, *keys);
}

static void leave_out_spreads(json_t *report)
{
	static const char *const of_op[] = {"p50_ns", "p99_ns",      "latency", "active_ns",
					    "per_s",  "bytes_per_s", NULL};
	static const char *const rates[] = {"read_bytes_per_s", "write_bytes_per_s", "reading_ns",
					    "writing_ns", NULL};
	const char *name;
	json_t *item;
	size_t i;

	json_object_foreach(json_object_get(report, "ops"), name, item)
		delete_keys(item, of_op);
	json_array_foreach(json_object_get(report, "runs"), i, item)
		delete_keys(item, rates);
	delete_keys(report, rates);
	json_object_del(report, "access");
	json_array_clear(json_object_get(report, "phases"));
}

void summed_report(const struct summary *summary, json_t *report)
{
	static const char *const reread[] = {"reread_bytes", "reread_is_estimate",
					     "reread_file_count", NULL};
	const struct summed *summed = &summary->summed;
	struct words text = {""};
	json_t *file;
	size_t i;

	if (summed->requests + summed->spans == 0)
		return;
	text_append(
		text.text, sizeof(text.text),
		"%s%s%s only in sums, so this leaves out the slowest of them, bytes read again, OSTs and pauses.",
		summed->requests ? words_count((int64_t)summed->requests, "request").text : "",
		summed->requests && summed->spans ? " and " : "",
		summed->spans ? words_count((int64_t)summed->spans, "span").text : "");
	if (summed->is_folded)
		text_append(text.text, sizeof(text.text),
			    " The least busy files and processes count as one, named *.");
	if (summed->is_filtered || (summed->requests && !summed->has_spreads)) {
		text_append(text.text, sizeof(text.text), " %s no percentiles, rates or patterns.",
			    summed->is_filtered
				    ? "The filter takes a sum whole or not at all, and leaves"
				    : "Without their spread records there are");
		leave_out_spreads(report);
	}
	delete_keys(report, reread);
	json_array_foreach(json_object_get(report, "files"), i, file)
		delete_keys(file, reread);
	json_object_set_new(report, "summed",
			    json_pack("{s:o,s:o,s:b,s:s}", "requests",
				      amount_json(summed->requests), "spans",
				      amount_json(summed->spans), "folded", summed->is_folded,
				      "text", text.text));
}
