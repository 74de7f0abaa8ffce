#include "analysis/sums/overhead.h"

#include <string.h>

#include "analysis/sums/habits.h"
#include "base/json.h"

#define SHORTCUT_CALL_NS 200
#define COPY_NS_PER_BYTE 0.2 /* between the caller and the daemon */

/* In measured trips: the pauses that are taken for a trip, and how much of one at most. */
#define LONGEST_PAUSE 10
#define DEAREST_TRIP 3

#define QUICKER_PAUSES 8 /* that prove the header's trip wrong */

/* How long a thread may wait for its turn on a CPU. */
#define SHORTEST_TURN_NS 500e3
#define LONGEST_TURN_NS 100e6
#define LEAST_BREAKS 10
#define BREAKS_PER_WITHIN 2000 /* a scheduler mostly strikes at the ends of a trip */
#define HELD_UP_NS 100000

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
	if (entry->op == OP_READ || entry->op == OP_WRITE)
		return COST_TRANSFERS;
	if (entry->op == OP_FSYNC || entry->op == OP_FSYNCDIR)
		return COST_SYNCS;
	return entry->op == OP_LOOKUP ? COST_LOOKUPS : COST_OTHERS;
}

/* A pause holds a whole trip, so much shorter ones show that the probe met a busy moment. */
static void correct_trip(struct mount_traits *mount, int64_t pause_ns)
{
	if (mount->trip_ns <= ASSUMED_TRIP_NS || pause_ns >= mount->trip_ns / 2)
		return;
	mount->quicker_ns = MAX(mount->quicker_ns, pause_ns);
	if (++mount->quicker_count < QUICKER_PAUSES)
		return;
	mount->trip_ns = MAX(mount->quicker_ns, ASSUMED_TRIP_NS);
	mount->quicker_ns = mount->quicker_count = 0;
}

static void note_pause(struct breaks *breaks, struct last_answer *last, const struct entry *entry,
		       double pause_ns, bool at_once)
{
	bool repeats = last->run > 0 && (last->op == entry->op || last->mid_walk ||
					 entry_moves(entry) != MOVES_NOTHING);

	breaks->within += repeats && entry->dur_ns > HELD_UP_NS &&
			  entry->dur_ns / 20 > last->dur_ns && !entry->injected;
	if (at_once) {
		last->run++;
		return;
	}
	if (repeats && pause_ns > SHORTEST_TURN_NS && pause_ns < LONGEST_TURN_NS) {
		breaks->count++;
		breaks->regular += last->run == last->last_run;
		breaks->ns += pause_ns;
	}
	last->last_run = last->run;
	last->run = 1;
}

/* After the lookup of a name comes that of one below it, or the request that it was for. */
static bool goes_on_walking(const struct last_answer *last, const struct entry *entry)
{
	return entry->op == OP_LOOKUP ? entry->path_length > last->path_length
				      : entry->path_length == last->path_length;
}

/*
 * A trip's cost varies severalfold with where the scheduler puts its two ends, so a busy thread's
 * pause since its last answer says more than the figure from mount time. The pause also holds the
 * program's own work, except within the walk of a path.
 */
static double estimate_trip(struct overhead *overhead, struct last_answer *last,
			    const struct entry *entry, int64_t start_ns)
{
	double trip_ns = (double)overhead->mount.trip_ns;
	double copy_ns = group_of(entry) == COST_TRANSFERS
				 ? COPY_NS_PER_BYTE * (double)entry_bytes(entry)
				 : 0;
	double pause_ns = (double)(start_ns - last->at_ns);
	bool at_once = pause_ns <= LONGEST_PAUSE * trip_ns + 2 * copy_ns;

	if (!entry->tid || !last->at_ns || pause_ns < 0)
		return trip_ns + copy_ns;
	if (!entry->mapped)
		correct_trip(&overhead->mount, start_ns - last->at_ns);

	/* Lines are only roughly in order, so other requests may lie between the two. */
	if (last->mid_walk && last->flow + 1 == entry->flow &&
	    (at_once || (pause_ns < LONGEST_TURN_NS && goes_on_walking(last, entry))))
		return pause_ns;
	note_pause(&overhead->breaks, last, entry, (double)(start_ns - last->newest_ns), at_once);
	return at_once ? MIN(pause_ns, DEAREST_TRIP * trip_ns + 1.5 * copy_ns) : trip_ns + copy_ns;
}

static void charge(struct overhead *overhead, enum cost_group group, double trip_ns, double own_ns,
		   double lookup_ns)
{
	const struct mount_traits *mount = &overhead->mount;
	double added_ns = trip_ns + own_ns + lookup_ns;

	overhead->groups[group].added_ns += added_ns;
	overhead->trips_ns += trip_ns;
	overhead->own_ns += own_ns;
	overhead->lookups_ns += lookup_ns;
	if (!mount->has_shortcut)
		overhead->shortcut_would_help_ns += added_ns;
	if (group == COST_LOOKUPS && mount->walks_paths)
		overhead->paths_would_help_ns += added_ns;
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
		       (entry->injected && entry->via == VIA_SHORTCUT) ||
		       entry->dur_ns - entry->io_ns >= STALL_NS;
	double own_ns = held_up ? 0 : (double)entry->dur_ns - io_ns;
	double lookup_ns = group == COST_LOOKUPS ? MIN(io_ns, CACHED_LOOKUP_NS) : 0;
	double trip_ns = 0;

	if (!entry->wait) {
		cost->requests++;
		cost->store_ns += (double)entry->dur_ns - own_ns - lookup_ns;
	}
	if (entry_is_background(entry))
		return;

	if (last->tid != entry->tid)
		*last = (struct last_answer){.tid = entry->tid};
	if (entry->via == VIA_SHORTCUT) {
		mount->has_shortcut = true;
		own_ns += SHORTCUT_CALL_NS;
	} else {
		trip_ns = estimate_trip(overhead, last, entry, start_ns);
		overhead->assumed_trips += mount->trip_assumed;

		/* A line that comes late fills part of what looked like a break. */
		if (start_ns < last->newest_ns)
			overhead->breaks.ns -= trip_ns + (double)entry->dur_ns;
		overhead->busy_trips_ns += mount->trip_ns > BUSY_TRIP_NS ? trip_ns : 0;
	}
	last->mid_walk = group == COST_LOOKUPS && entry->ret == 0 && mount->walks_paths;
	last->op = entry->op;
	last->path_length = entry->path_length;
	last->flow = entry->flow;
	last->at_ns = start_ns + entry->dur_ns;
	last->dur_ns = entry->dur_ns;
	last->newest_ns = MAX(last->newest_ns, last->at_ns);
	charge(overhead, group, trip_ns, own_ns, lookup_ns);
}

/* The pauses between its requests are unknown, so each trip is taken to be the header's. */
void overhead_add_sum(struct overhead *overhead, const struct entry *entry)
{
	struct mount_traits *mount = &overhead->mount;
	enum cost_group group = group_of(entry);
	double count = (double)entry->count, io_ns = (double)MIN(entry->io_ns, entry->dur_ns);
	double own_ns = entry->wait || entry->injected ? 0 : (double)entry->dur_ns - io_ns;
	double lookup_ns = group == COST_LOOKUPS ? MIN(io_ns, count * CACHED_LOOKUP_NS) : 0;
	double copy_ns =
		group == COST_TRANSFERS ? COPY_NS_PER_BYTE * (double)entry_bytes(entry) : 0;
	double trip_ns = count * (double)mount->trip_ns + copy_ns;

	if (!entry->wait) {
		overhead->groups[group].requests += (uint64_t)entry->count;
		overhead->groups[group].store_ns += (double)entry->dur_ns - own_ns - lookup_ns;
	}
	if (entry_is_background(entry))
		return;
	if (entry->via == VIA_SHORTCUT) {
		mount->has_shortcut = true;
		charge(overhead, group, 0, own_ns + count * SHORTCUT_CALL_NS, lookup_ns);
		return;
	}
	overhead->assumed_trips += mount->trip_assumed ? (uint64_t)entry->count : 0;
	overhead->busy_trips_ns += mount->trip_ns > BUSY_TRIP_NS ? trip_ns : 0;
	charge(overhead, group, trip_ns, own_ns, lookup_ns);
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
	into->busy_trips_ns += from->busy_trips_ns;
	into->breaks.count += from->breaks.count;
	into->breaks.regular += from->breaks.regular;
	into->breaks.within += from->breaks.within;
	into->breaks.ns += from->breaks.ns;
	into->paths_would_help_ns += from->paths_would_help_ns;
	into->shortcut_would_help_ns += from->shortcut_would_help_ns;
}

/* A program stops to compute at its own rhythm, and never within a request. A scheduler does both.
 */
double overhead_unsure_ns(const struct overhead *overhead)
{
	const struct breaks *breaks = &overhead->breaks;
	bool is_crowded = breaks->count >= LEAST_BREAKS &&
			  breaks->regular < breaks->count * 3 / 4 &&
			  breaks->within > breaks->count / BREAKS_PER_WITHIN;

	return is_crowded ? MAX(breaks->ns, 0) : 0;
}
