/* The estimate of what flowfs added, in the report. */
#include "analysis/report/parts.h"

#include "analysis/reader/partial.h"
#include "base/words.h"

#define DOUBTFUL_SHARE 0.05 /* of the job's time */

static double sum_spans(const struct intern *parties)
{
	double sum_ns = 0;

	for (size_t i = 0; i < parties->count; i++) {
		const struct tally *total = intern_at(parties, i);

		sum_ns += (double)(total->last_ns - total->first_ns);
	}
	return sum_ns;
}

static void put_doubt(json_t *parts, const struct overhead *overhead, double added_ns,
		      double job_ns)
{
	double unsure_ns = fmin(overhead_unsure_ns(overhead), job_ns - added_ns);
	double most_ns = added_ns + unsure_ns;

	if (unsure_ns > fmax(DOUBTFUL_SHARE * job_ns, added_ns / 4)) {
		json_object_set_new(parts, "unsure_ns", whole_json(unsure_ns));
		json_object_set_new(
			parts, "doubt",
			json_sprintf(
				"It may be up to %s, %.0f%%: the host seems crowded, and waits for a CPU look like the program's own work.",
				words_duration(most_ns).text, 100 * most_ns / job_ns));
	} else if (overhead->busy_trips_ns > fmax(DOUBTFUL_SHARE * job_ns, added_ns / 4)) {
		json_object_set_new(
			parts, "doubt",
			json_string(
				"It may be far less: the host was busy when a trip through FUSE was timed."));
	}
}

void overhead_report(struct summary *summary, json_t *report)
{
	const struct overhead *overhead = &summary->overhead;
	double queued_ns = queueing_finish(&summary->queueing);
	double added_ns = overhead->trips_ns + overhead->own_ns + overhead->lookups_ns + queued_ns;
	double busy_ns = added_ns;

	for (int group = 0; group < COST_GROUPS; group++)
		busy_ns += overhead->groups[group].store_ns;

	/* Callers without ranks may work side by side too, and then are busy for longer. */
	double job_ns = fmax(busy_ns, fmax(sum_spans(&summary->ranks), sum_spans(&summary->hosts)));
	json_t *parts = json_pack(
		"{s:o,s:o,s:o,s:o,s:o}", "trips_ns", whole_json(overhead->trips_ns), "own_ns",
		whole_json(overhead->own_ns), "lookups_ns", whole_json(overhead->lookups_ns),
		"serialised_ns", whole_json(queued_ns), "job_ns", whole_json(job_ns));

	put_doubt(parts, overhead, added_ns, job_ns);
	if (overhead->assumed_trips)
		json_object_set_new(parts, "assumed_round_trip_ns", json_integer(ASSUMED_TRIP_NS));
	json_object_set_new(report, "overhead_ns", whole_json(added_ns));
	json_object_set_new(report, "overhead", parts);
}

void overhead_qualify(json_t *report)
{
	json_t *parts = json_object_get(report, "overhead");

	if (!partial_lacks(report, PARTIAL_OPS | PARTIAL_PATHS | PARTIAL_THINNED))
		return;
	json_object_del(parts, "unsure_ns");
	json_object_set_new(parts, "doubt",
			    json_string("That leaves out the requests that are missing."));
}
