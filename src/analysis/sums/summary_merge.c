/* Joining the summaries of files that were read side by side. */
#include <string.h>

#include "analysis/sums/summary.h"
#include "base/sort.h"

static int merge_ops(struct summary *into, struct summary *from)
{
	for (size_t i = 0; i < from->ops.count; i++) {
		struct op_sum *part = intern_at(&from->ops, i);
		struct op_sum *sum = summary_op(into, part->op, intern_key(&from->ops, part, NULL));

		if (!sum)
			return -ENOMEM;
		tally_merge(&sum->totals, &part->totals);
		timeline_merge(&sum->timeline, &part->timeline);
	}
	return 0;
}

static int merge_parties(struct summary *into, const struct summary *from,
			 const struct intern *parties)
{
	for (size_t i = 0; i < parties->count; i++) {
		const struct party *part = intern_at(parties, i);
		struct party *party = summary_host(into, summary_host_name(from, part));

		if (party && part->rank >= 0)
			party = summary_rank(into, party, part->rank);
		if (!party)
			return -ENOMEM;
		tally_merge(&party->totals, &part->totals);
	}
	return 0;
}

static int merge_part(void *whole, void *part)
{
	struct summary *into = whole, *from = part;

	into->end_ns = MAX(into->end_ns, from->end_ns);
	into->summed.requests += from->summed.requests;
	into->summed.spans += from->summed.spans;
	into->summed.is_folded |= from->summed.is_folded;
	into->summed.is_filtered |= from->summed.is_filtered;
	into->summed.has_spreads |= from->summed.has_spreads;
	into->dropped += from->dropped;
	into->injected += from->injected;
	overhead_merge(&into->overhead, &from->overhead);
	queueing_merge(&into->queueing, &from->queueing);
	access_merge(into->access, from->access);
	if (span_sums_finish(&from->spans) < 0 || layers_merge(&into->layers, &from->layers) < 0 ||
	    waits_merge(&into->waits, &from->waits) < 0 ||
	    json_array_extend(into->traces, from->traces) < 0 ||
	    json_array_extend(into->marks, from->marks) < 0 ||
	    json_array_extend(into->slowest, from->slowest) < 0 ||
	    trouble_merge(&into->trouble, &from->trouble) < 0 || merge_ops(into, from) < 0 ||
	    rates_merge(&into->rates, &from->rates) < 0 ||
	    files_merge(&into->files, &from->files) < 0 ||
	    lookups_merge(&into->lookups, &from->lookups, into->files.count) < 0 ||
	    merge_parties(into, from, &from->hosts) < 0 ||
	    merge_parties(into, from, &from->ranks) < 0 ||
	    processes_merge(&into->processes, &from->processes) < 0 ||
	    targets_merge(&into->targets, &from->targets) < 0 ||
	    peers_merge(into->peers, from->peers) < 0 ||
	    span_sums_merge(&into->spans, &from->spans) < 0 ||
	    scheduling_merge(&into->scheduling, &from->scheduling) < 0)
		return -ENOMEM;
	sort_keep_first(into->marks, MAX_MARKS);
	sort_keep_first(sort_by_member(into->slowest, "dur_ns", DESCENDING), SLOWEST);
	return 0;
}

static void *begin_part(const void *whole)
{
	const struct summary *summary = whole;
	struct summary *part = summary_new(summary->origin_us);

	if (part)
		part->targets.layouts = summary->targets.layouts;
	return part;
}

static void discard_part(void *part)
{
	summary_free(part);
}

const struct sharing summary_sharing = {begin_part, merge_part, discard_part};
