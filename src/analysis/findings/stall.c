/* Findings about waits that went on for too long. */
#include "analysis/findings/rules.h"

#include <stdio.h>

#include "analysis/hangs/incidents.h"
#include "analysis/reader/partial.h"
#include "analysis/sums/spans.h"
#include "base/json.h"
#include "base/text.h"
#include "base/words.h"

#define MOST_STALLS 5

static const json_t *first_span_timeout(const json_t *report)
{
	const json_t *timeout;
	size_t i;

	json_array_foreach(json_object_get(report, "timeouts"), i, timeout)
		if (record_is_of_span(timeout))
			return timeout;
	return NULL;
}

void find_span_timeout(const json_t *report, json_t *findings)
{
	const json_t *first = first_span_timeout(report);
	bool is_call = record_layer(first) != LAYER_NONE;

	/* Its cause has been named. */
	if (!first || (is_call && json_array_size(findings) > 0))
		return;

	json_t *finding = finding_add(
		findings, "span_timeout",
		is_call ? "--timeout library set that deadline. A collective call may rightly wait for a rank that computes."
			: "The program set that deadline, and the cause may lie anywhere; report --span NAME shows how much of the time went to requests.",
		"%s timed out, starting %s into the trace with %s.",
		words_count(member_integer(report, "span_timeout_count"), "span").text,
		words_since(report, first).text, words_span(first).text);
	json_object_set(finding, "flow", json_object_get(first, "flow"));
	json_object_set(finding, "name", json_object_get(first, "name"));
}

static const char *advice_for(const json_t *report, const json_t *incident)
{
	const json_t *header = json_array_get(json_object_get(report, "traces"), 0);
	bool is_thread = !member_integer(json_object_get(incident, "first"), "flow");

	if (member_is_true(incident, "rehearsed"))
		return "Nothing is wrong with the store. Leave out --inject to see the job without the hang.";
	if (member_is_true(incident, "suspended"))
		return "Ask the scheduler whether the job was suspended then. That time is in the figures of this report.";
	if (is_thread && strcmp(member_text(header, "capture"), "shortcut") == 0)
		return "Look at the filesystems on that path. The wait was outside the traced directories, or in something that the shortcut does not see, such as a mapping.";
	if (is_thread)
		return "Look at the filesystems on that path. Only a wait that reaches the mount can be failed, so name a network filesystem by its root.";
	return "Send the hang at the top of this report to whoever runs the store; flowfs report --flow ID tells a request's story.";
}

static void add_stall(json_t *findings, const json_t *report, const json_t *incident)
{
	const json_t *first = json_object_get(incident, "first");
	int64_t timeouts = member_integer(incident, "timeouts");
	const json_t *targets = json_object_get(incident, "targets");
	char outcome[512] = "";

	if (json_array_size(targets) == 1)
		text_append(outcome, sizeof(outcome), " Its data lies on %s.",
			    words_target(json_array_get(targets, 0)).text);
	if (timeouts)
		text_append(outcome, sizeof(outcome), " %s timed out.",
			    words_count(timeouts, "request").text);
	if (json_is_false(json_object_get(incident, "came_back")) &&
	    !partial_lacks(report, PARTIAL_TIME | PARTIAL_THINNED))
		text_append(outcome, sizeof(outcome), " It had not ended when the trace did.");

	json_t *finding = finding_add(
		findings, "stall", advice_for(report, incident),
		"%s, %s into the trace, starting with %s.%s", member_text(incident, "title"),
		words_since(report, first).text,
		(json_object_get(first, "flow") ? words_request : words_blocked)(first).text,
		outcome);
	json_object_set(finding, "flow", json_object_get(first, "flow"));
	json_object_set(finding, "start_us", json_object_get(incident, "start_us"));
}

void find_stall(const json_t *report, json_t *findings)
{
	AUTO_JSON json_t *incidents =
		incidents_gravest(json_object_get(report, "incidents"), MOST_STALLS);
	const json_t *incident;
	size_t i;

	json_array_foreach(incidents, i, incident)
		add_stall(findings, report, incident);
}
