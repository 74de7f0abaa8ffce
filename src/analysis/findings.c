#include "analysis/findings.h"

#include <stdarg.h>
#include <stdio.h>

#include "analysis/stall.h"
#include "base/json.h"
#include "base/sort.h"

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

void finding_weigh(json_t *finding, double ns)
{
	json_object_set_new(finding, "weight", json_real(ns));
}

json_t *findings_of(const struct summary *summary, const json_t *report)
{
	json_t *findings = json_array(), *finding;
	AUTO_JSON json_t *weighed = json_array();
	struct blame blame = {.findings = weighed};
	bool serialised = member_integer(json_object_get(report, "overhead"), "serialised_ns");
	size_t i;

	find_stall(report, findings);
	find_span_timeout(report, findings);

	bool distorted = find_overhead(summary, report, weighed);
	find_culprits(summary->peers, serialised, &blame);
	scheduling_explain(report, weighed);
	find_usage(summary, report, &blame, distorted);

	sort_by_member(weighed, "weight", DESCENDING);
	json_array_foreach(weighed, i, finding)
		json_object_del(finding, "weight");
	json_array_extend(findings, weighed);
	return findings;
}
