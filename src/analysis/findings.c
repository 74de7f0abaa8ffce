#include "analysis/findings.h"

#include <stdarg.h>
#include <stdio.h>

#include "analysis/stall.h"
#include "analysis/words.h"
#include "base/json.h"

json_t *finding_add(json_t *findings, const char *kind, const char *advice, const char *format, ...)
{
	char text[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);

	json_t *finding = json_pack("{s:s,s:o,s:s}", "kind", kind, "text", printable_json(text),
				    "advice", advice);
	return json_array_append_new(findings, finding) == 0 ? finding : NULL;
}

static void find_poor_access(const json_t *report, const char *op, json_t *findings)
{
	static const struct {
		const char *key;
		const char *kind;
		int64_t least;
		double share;
		const char *trait;
		const char *advice;
	} rules[] = {
		{"small", "small_io", 1000, 0.1, "are smaller than 1 MiB",
		 "Gather them into larger transfers: a bigger buffer, collective MPI-IO, or IOR's -t."},
		{"misaligned", "misaligned_io", 100, 0.1, "start off a 4 KiB boundary",
		 "Make sizes and offsets multiples of the block or stripe size, and pad file headers."},
		{"random", "random_io", 100, 0.2, "neither follow the one before nor keep a stride",
		 "Sort the accesses by offset, or read whole regions and pick from memory."},
	};
	const json_t *pattern = json_object_get(json_object_get(report, "access"), op);
	double transfers = member_number(pattern, "transfers");

	for (size_t i = 0; i < COUNT_OF(rules); i++) {
		int64_t count = member_integer(pattern, rules[i].key);

		if (count > rules[i].least && (double)count > rules[i].share * transfers)
			json_object_set_new(finding_add(findings, rules[i].kind, rules[i].advice,
							"%lld of %.0f %ss (%.0f%%) %s.",
							(long long)count, transfers, op,
							100 * (double)count / transfers,
							rules[i].trait),
					    "op", json_string(op));
	}
}

/* By the store's time alone. With a DISTORTED job, what mostly waited for flowfs is left out. */
static void find_dominance(const struct summary *summary, bool distorted, json_t *findings)
{
	const struct cost *groups = summary->overhead.groups;
	const struct cost *lookups = &groups[COST_LOOKUPS], *others = &groups[COST_OTHERS];
	const struct cost metadata = {lookups->requests + others->requests,
				      lookups->added_ns + others->added_ns,
				      lookups->store_ns + others->store_ns};
	const struct {
		const struct cost *cost;
		const char *kind;
		uint64_t least;
		const char *name;
		const char *advice;
	} rules[] = {
		{&metadata, "metadata", 1000, "Metadata operations",
		 "Use fewer, larger files, keep them open, and spread new files over directories."},
		{&groups[COST_SYNCS], "fsync", 50, "Calls of fsync",
		 "Sync once for each checkpoint, not for each write; fdatasync is cheaper."},
	};
	double long_ns = 5e9 * (double)MAX(summary->ranks.count, 1);
	double total_ns = 0;

	for (int group = 0; group < COST_GROUPS; group++)
		total_ns += groups[group].store_ns;

	/* In any short run, its few creates or its one fsync may well take the most time. */
	for (size_t i = 0; i < COUNT_OF(rules); i++) {
		const struct cost *cost = rules[i].cost;

		if (distorted && cost->added_ns > cost->store_ns)
			continue;
		if (cost->store_ns > total_ns / 2 &&
		    (cost->requests > rules[i].least || cost->store_ns > long_ns))
			finding_add(findings, rules[i].kind, rules[i].advice,
				    "%s take %.0f%% of the store's time: %s in %s.", rules[i].name,
				    100 * cost->store_ns / total_ns,
				    words_duration(cost->store_ns).text,
				    words_count((int64_t)cost->requests, "request").text);
	}
}

json_t *findings_of(const struct summary *summary, const json_t *report)
{
	json_t *findings = json_array();

	find_stall(summary, report, findings);
	find_span_timeout(report, findings);
	bool distorted = find_overhead(summary, report, findings);
	bool serialised = member_integer(json_object_get(report, "overhead"), "serialised_ns");
	find_stragglers(summary, &summary->ranks, serialised, findings);
	scheduling_explain(report, findings);
	find_stragglers(summary, &summary->hosts, serialised, findings);
	find_dominance(summary, distorted, findings);
	find_poor_access(report, "write", findings);
	find_poor_access(report, "read", findings);
	return findings;
}
