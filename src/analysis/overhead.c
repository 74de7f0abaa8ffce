#include "analysis/overhead.h"

#include <math.h>

#include "analysis/findings.h"
#include "analysis/stall.h"
#include "analysis/words.h"
#include "base/json.h"
#include "base/text.h"

#define SHORTCUT_NS 1000
#define COPY_NS_PER_BYTE 0.2 /* between the caller and the daemon */

/* In measured trips: the pauses that are taken for a trip, and how much of one at most. */
#define SHORTEST_PAUSE 0.25
#define LONGEST_PAUSE 10
#define DEAREST_TRIP 3

#define LARGE_SHARE 0.25
#define NOTICEABLE_NS 100e6
#define WORTH_AN_OPTION 0.2 /* of all that was added */

/* Distributions bring features back, so this only says where to believe the timing. */
static bool is_one_writer_kernel(const char *release)
{
	char *rest;
	long major = strtol(release, &rest, 10);
	long minor = *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;

	return major > 0 && (major < 6 || (major == 6 && (minor < 2 || (minor >= 6 && minor < 9))));
}

void overhead_begin_trace(struct overhead *overhead, const json_t *header)
{
	int64_t trip_ns = MIN(member_integer(header, "round_trip_ns"), INT32_MAX);
	const char *cache = member_text(header, "cache");

	memset(overhead->threads, 0, sizeof(overhead->threads));
	overhead->mount = (struct mount_traits){
		.trip_ns = trip_ns > 0 ? trip_ns : ASSUMED_TRIP_NS,
		.trip_assumed = trip_ns <= 0,
		.walks_paths = !*cache || strcmp(cache, "none") == 0,
		.has_shortcut = member_is_true(header, "settings_shortcut"),
		.one_writer = strcmp(cache, "kernel") == 0 ||
			      is_one_writer_kernel(member_text(header, "kernel")),
	};
}

static enum cost_group group_of(const struct entry *entry)
{
	if (entry->via == VIA_SHORTCUT)
		return COST_SHORTCUTS;
	if (entry->op == OP_READ || entry->op == OP_WRITE)
		return COST_TRANSFERS;
	if (entry->op == OP_FSYNC || entry->op == OP_FSYNCDIR)
		return COST_SYNCS;
	return entry->op == OP_LOOKUP ? COST_LOOKUPS : COST_OTHERS;
}

static bool is_awaited(const struct entry *entry)
{
	return entry->op != OP_RELEASE && entry->op != OP_RELEASEDIR && !entry->writeback;
}

/*
 * A trip's cost varies severalfold with where the scheduler puts its two ends, so a busy thread's
 * pause since its last answer says more than the figure from mount time. The pause also holds the
 * program's own work, except within the walk of a path.
 */
static double estimate_trip(const struct mount_traits *mount, const struct last_answer *last,
			    const struct entry *entry, int64_t start_ns)
{
	double trip_ns = (double)mount->trip_ns;
	double copy_ns = group_of(entry) == COST_TRANSFERS
				 ? COPY_NS_PER_BYTE * (double)entry_bytes(entry)
				 : 0;
	double pause_ns = (double)(start_ns - last->at_ns);

	if (!entry->tid || last->tid != entry->tid || pause_ns < SHORTEST_PAUSE * trip_ns ||
	    pause_ns > LONGEST_PAUSE * trip_ns + 2 * copy_ns)
		return trip_ns + copy_ns;

	/* Lines are only roughly in order, so other requests may lie between the two. */
	if (last->mid_walk && last->flow + 1 == entry->flow)
		return pause_ns;
	return MIN(pause_ns, DEAREST_TRIP * trip_ns + 1.5 * copy_ns);
}

void overhead_add(struct overhead *overhead, const struct entry *entry, int64_t start_ns)
{
	struct last_answer *last = &overhead->threads[entry->tid % COUNT_OF(overhead->threads)];
	struct mount_traits *mount = &overhead->mount;
	enum cost_group group = group_of(entry);
	struct cost *cost = &overhead->groups[group];
	double io_ns = (double)MIN(entry->io_ns, entry->dur_ns);

	/* A wait for a lock, or behind a hung call, is not of flowfs's making. */
	bool held_up = entry->wait || entry->blocked_by || entry->ret == -ETIMEDOUT ||
		       entry->dur_ns - entry->io_ns >= STALL_NS;
	double own_ns = held_up ? 0 : (double)entry->dur_ns - io_ns;
	double lookup_ns = group == COST_LOOKUPS ? MIN(io_ns, CACHED_LOOKUP_NS) : 0;
	double trip_ns = 0;

	if (!entry->wait) {
		cost->requests++;
		cost->store_ns += (double)entry->dur_ns - own_ns - lookup_ns;
	}
	if (!is_awaited(entry))
		return;

	if (group == COST_SHORTCUTS) {
		mount->has_shortcut = true;
		own_ns += SHORTCUT_NS;
	} else {
		trip_ns = estimate_trip(mount, last, entry, start_ns);
		overhead->assumed_trips += mount->trip_assumed;
	}
	*last = (struct last_answer){
		.tid = entry->tid,
		.mid_walk = group == COST_LOOKUPS && entry->ret == 0 && mount->walks_paths,
		.flow = entry->flow,
		.at_ns = start_ns + entry->dur_ns,
	};

	double added_ns = trip_ns + own_ns + lookup_ns;
	cost->added_ns += added_ns;
	overhead->trips_ns += trip_ns;
	overhead->own_ns += own_ns;
	overhead->lookups_ns += lookup_ns;
	if (group == COST_TRANSFERS && !mount->has_shortcut)
		overhead->shortcut_would_help_ns += added_ns;
	if (group == COST_LOOKUPS && mount->walks_paths)
		overhead->paths_would_help_ns += added_ns;
}

void overhead_merge(struct overhead *into, const struct overhead *from)
{
	for (int group = 0; group < COST_GROUPS; group++) {
		into->groups[group].requests += from->groups[group].requests;
		into->groups[group].added_ns += from->groups[group].added_ns;
		into->groups[group].store_ns += from->groups[group].store_ns;
	}
	into->trips_ns += from->trips_ns;
	into->own_ns += from->own_ns;
	into->lookups_ns += from->lookups_ns;
	into->assumed_trips += from->assumed_trips;
	into->paths_would_help_ns += from->paths_would_help_ns;
	into->shortcut_would_help_ns += from->shortcut_would_help_ns;
}

static double sum_spans(const struct intern *parties)
{
	double sum_ns = 0;

	for (size_t i = 0; i < parties->count; i++) {
		const struct tally *total = intern_at(parties, i);

		sum_ns += (double)(total->last_ns - total->first_ns);
	}
	return sum_ns;
}

static json_int_t whole(double value)
{
	return (json_int_t)llround(fmin(value, 0x1p62));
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
	json_t *parts =
		json_pack("{s:I,s:I,s:I,s:I,s:I}", "trips_ns", whole(overhead->trips_ns), "own_ns",
			  whole(overhead->own_ns), "lookups_ns", whole(overhead->lookups_ns),
			  "serialised_ns", whole(queued_ns), "job_ns", whole(job_ns));

	if (overhead->assumed_trips)
		json_object_set_new(parts, "assumed_round_trip_ns", json_integer(ASSUMED_TRIP_NS));
	json_object_set_new(report, "overhead_ns", json_integer(whole(added_ns)));
	json_object_set_new(report, "overhead", parts);
}

static void find_serialised(const struct summary *summary, double queued_ns, json_t *findings)
{
	const struct queueing *queueing = &summary->queueing;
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
}

bool find_overhead(const struct summary *summary, const json_t *report, json_t *findings)
{
	const struct overhead *overhead = &summary->overhead;
	const json_t *parts = json_object_get(report, "overhead");
	double queued_ns = member_number(parts, "serialised_ns");
	double added_ns = member_number(report, "overhead_ns") - queued_ns;
	double job_ns = member_number(parts, "job_ns");
	char advice[512] = "";

	if (queued_ns > 0)
		find_serialised(summary, queued_ns, findings);
	if (added_ns < LARGE_SHARE * job_ns || added_ns < NOTICEABLE_NS)
		return false;

	if (overhead->shortcut_would_help_ns > WORTH_AN_OPTION * added_ns)
		text_append(advice, sizeof(advice), "%s",
			    "Use flowfs run --shortcut, which takes reads and writes past FUSE. ");
	if (overhead->paths_would_help_ns > WORTH_AN_OPTION * added_ns)
		text_append(advice, sizeof(advice), "%s",
			    "Use --cache paths, which spares the lookups of directories. ");
	text_append(advice, sizeof(advice), "%s",
		    "Take the store's speed from a run without flowfs.");
	json_t *finding = finding_add(
		findings, "overhead", advice,
		"flowfs added about %s, %.0f%% of the job's time, so the job's own timings understate the store. Reads and writes account for %s, and lookups for %s.",
		words_duration(added_ns + queued_ns).text, 100 * (added_ns + queued_ns) / job_ns,
		words_duration(overhead->groups[COST_TRANSFERS].added_ns +
			       overhead->groups[COST_SHORTCUTS].added_ns + queued_ns)
			.text,
		words_duration(overhead->groups[COST_LOOKUPS].added_ns).text);
	finding_weigh(finding, added_ns);
	return true;
}
