/* The estimate of what flowfs added, in the report. */
#include "analysis/report/parts.h"

static double sum_spans(const struct intern *parties)
{
	double sum_ns = 0;

	for (size_t i = 0; i < parties->count; i++) {
		const struct tally *total = intern_at(parties, i);

		sum_ns += (double)(total->last_ns - total->first_ns);
	}
	return sum_ns;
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

	if (overhead->assumed_trips)
		json_object_set_new(parts, "assumed_round_trip_ns", json_integer(ASSUMED_TRIP_NS));
	json_object_set_new(report, "overhead_ns", whole_json(added_ns));
	json_object_set_new(report, "overhead", parts);
}
