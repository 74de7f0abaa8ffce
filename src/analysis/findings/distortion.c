/* Findings that flowfs itself has changed the job's timings. */
#include "analysis/findings/rules.h"
#include "base/json.h"
#include "base/text.h"
#include "base/words.h"

#define LARGE_SHARE 0.25
#define NOTICEABLE_NS 100e6
#define WORTH_AN_OPTION 0.2 /* of all that was added */

bool find_serialised(const struct summary *summary, const json_t *report, json_t *findings)
{
	const struct queueing *queueing = &summary->queueing;
	double queued_ns = member_number(json_object_get(report, "overhead"), "serialised_ns");

	if (queued_ns <= 0)
		return false;

	json_t *finding = finding_add(
		findings, "serialised",
		summary->overhead.shortcut_would_help_ns > 0
			? "Use flowfs run --shortcut, whose writes do not pass through FUSE, or a file for each writer."
			: "These writes missed the shortcut. Give each writer a file of its own.",
		"Writes to a shared file took turns in the kernel, which lets only one at a time %s: %s waited about %s in all, most on %s. That wait comes with flowfs, and says nothing of the store.",
		queueing->not_extending > queueing->writes / 2 ? "into a FUSE file here"
							       : "extend a FUSE file",
		words_count((int64_t)queueing->writes, "write").text,
		words_duration(queued_ns).text, words_fit(queueing->worst_path, 160, false).text);

	member_set_name(finding, "path", queueing->worst_path);
	finding_weigh(finding, queued_ns);
	return true;
}

bool find_overhead(const struct summary *summary, const json_t *report, json_t *findings)
{
	const struct overhead *overhead = &summary->overhead;
	const json_t *parts = json_object_get(report, "overhead");
	double queued_ns = member_number(parts, "serialised_ns");
	double added_ns = member_number(report, "overhead_ns") - queued_ns;
	double job_ns = member_number(parts, "job_ns");
	double unsure_ns = member_number(parts, "unsure_ns");
	double lookups_ns = overhead->groups[COST_LOOKUPS].added_ns;
	char advice[512] = "";

	if (added_ns < LARGE_SHARE * (job_ns - unsure_ns) || added_ns < NOTICEABLE_NS)
		return false;

	if (overhead->shortcut_would_help_ns > WORTH_AN_OPTION * added_ns)
		text_append(advice, sizeof(advice), "%s",
			    "Use flowfs run --shortcut, which takes the calls past FUSE. ");
	if (overhead->paths_would_help_ns > WORTH_AN_OPTION * added_ns)
		text_append(advice, sizeof(advice), "%s",
			    "Use --cache paths, which spares the lookups of directories. ");
	text_append(advice, sizeof(advice), "%s",
		    "Take the store's speed from a run without flowfs.");
	json_t *finding = finding_add(
		findings, "overhead", advice,
		"flowfs added %s %s, %.0f%% of the job's time, so the job's own timings understate the store. Reads and writes account for %s%s%s.",
		unsure_ns > 0                     ? "at least"
		: json_object_get(parts, "doubt") ? "up to"
						  : "about",
		words_duration(added_ns + queued_ns).text, 100 * (added_ns + queued_ns) / job_ns,
		words_duration(overhead->groups[COST_TRANSFERS].added_ns + queued_ns).text,
		lookups_ns > 0 ? ", and lookups for " : "",
		lookups_ns > 0 ? words_duration(lookups_ns).text : "");
	finding_weigh(finding, added_ns + unsure_ns);
	return true;
}
