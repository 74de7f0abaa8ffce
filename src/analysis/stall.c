#include "analysis/stall.h"

#include <stdio.h>

#include "analysis/findings.h"
#include "analysis/words.h"
#include "base/json.h"

static void add_stall(json_t *findings, const json_t *request, const char *what)
{
	json_t *finding = finding_add(
		findings, "stall",
		"Look at the store at that time; flowfs report --flow ID tells the request's story.",
		"%s: %s.", what, words_request(request).text);

	json_object_set(finding, "flow", json_object_get(request, "flow"));
}

static const json_t *first_timeout(const json_t *report, bool of_span)
{
	const json_t *timeout;
	size_t i;

	json_array_foreach(json_object_get(report, "timeouts"), i, timeout)
		if (record_is_of_span(timeout) == of_span)
			return timeout;
	return NULL;
}

void find_span_timeout(const json_t *report, json_t *findings)
{
	const json_t *first = first_timeout(report, true);

	if (!first)
		return;

	json_t *finding = finding_add(
		findings, "span_timeout",
		"The program set that deadline, and the cause may lie anywhere; report --span NAME shows how much of the time went to requests.",
		"%s timed out, starting %s into the trace with %s.",
		words_count(member_integer(report, "span_timeout_count"), "span").text,
		words_since(report, first).text, words_span(first).text);
	json_object_set(finding, "flow", json_object_get(first, "flow"));
	json_object_set(finding, "name", json_object_get(first, "name"));
}

void find_stall(const struct summary *summary, const json_t *report, json_t *findings)
{
	(void)summary;
	const json_t *first = first_timeout(report, false);
	const json_t *unfinished = json_array_get(json_object_get(report, "unfinished"), 0);
	const json_t *blocked = json_array_get(json_object_get(report, "blocked"), 0);
	const json_t *request;
	char what[256];
	size_t i;

	if (first) {
		snprintf(what, sizeof(what), "%s timed out, starting %s into the trace with",
			 words_count(member_integer(report, "timeout_count") -
					     member_integer(report, "span_timeout_count"),
				     "request")
				 .text,
			 words_since(report, first).text);
		add_stall(findings, first, what);
		return;
	}
	if (unfinished) {
		add_stall(findings, unfinished, "A request was still waiting when the trace ended");
		return;
	}
	if (blocked && !json_object_get(blocked, "blocked_by")) {
		finding_add(
			findings, "stall",
			"Look at the filesystems on that path. Only a wait that reaches the mount can be failed, so name a network filesystem by its root.",
			"A thread waited in the kernel for %s or more with no request in flight, from %s into the trace: %s.",
			words_duration(member_number(blocked, "age_ns")).text,
			words_since(report, blocked).text, words_blocked(blocked).text);
		return;
	}
	json_array_foreach(json_object_get(report, "slowest"), i, request) {
		const json_t *op =
			json_object_get(json_object_get(report, "ops"), member_text(request, "op"));
		int64_t dur_ns = member_integer(request, "dur_ns");
		int64_t usual_ns = member_integer(op, "p50_ns");

		if (dur_ns >= STALL_NS && dur_ns / STALL_FACTOR > usual_ns &&
		    !member_is_true(request, "wait")) {
			snprintf(what, sizeof(what),
				 "A request stalled for %s, where %s is usual, %s into the trace",
				 units_duration(dur_ns).text, units_duration(usual_ns).text,
				 words_since(report, request).text);
			add_stall(findings, request, what);
			return;
		}
	}
}
