#include "analysis/findings/findings.h"

#include "analysis/findings/rules.h"
#include "base/json.h"
#include "base/sort.h"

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
