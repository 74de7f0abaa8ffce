#include "analysis/findings/findings.h"

#include "analysis/findings/rules.h"
#include "analysis/reader/partial.h"
#include "base/json.h"
#include "base/sort.h"

/*
 * Each rule needs certain records to be whole. Like requests can be compared without those of other
 * kinds, but a share of the job's or the store's time takes them all.
 */
static void find_causes(const struct summary *summary, const json_t *report, json_t *findings)
{
	struct blame blame = {.findings = findings};
	bool is_whole = !partial_lacks(report, PARTIAL_ANY);

	if (partial_lacks(report, PARTIAL_ANY & ~(PARTIAL_OPS | PARTIAL_UNSEEN)))
		return;

	bool is_summed = summary->summed.requests > 0;
	bool serialised = find_serialised(summary, report, findings);
	bool distorted = is_whole && find_overhead(summary, report, findings);

	find_culprits(summary->peers,
		      !is_whole || is_summed ? PAUSES_NONE
		      : serialised           ? PAUSES_BEFORE_READS
					     : PAUSES_ALL,
		      &blame);
	if (!is_summed)
		find_slow_targets(&summary->targets, &blame);
	find_poor_striping(report, findings);
	scheduling_explain(report, findings);
	if (!partial_lacks(report, PARTIAL_OPS))
		find_poor_calls(summary, report, findings);
	if (!partial_lacks(report, PARTIAL_UNSEEN))
		find_usage(summary, report, &blame, distorted);
}

json_t *findings_of(const struct summary *summary, const json_t *report)
{
	json_t *findings = json_array(), *finding;
	AUTO_JSON json_t *weighed = json_array();
	size_t i;

	find_stall(report, findings);
	find_absent_ranks(report, findings);
	find_span_timeout(report, findings);
	find_late_ranks(report, weighed);
	find_causes(summary, report, weighed);

	sort_by_member(weighed, "weight", DESCENDING);
	json_array_foreach(weighed, i, finding)
		json_object_del(finding, "weight");
	json_array_extend(findings, weighed);
	return findings;
}
