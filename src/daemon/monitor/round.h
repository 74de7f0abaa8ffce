/*
 * A round is one look at all of an owner's work in flight. It finds what is slow or past its
 * deadline, and reports that at its end, when the owner holds no lock. It waits for nobody.
 */
#pragma once

#include "daemon/monitor/snapshot.h"

#define LONGEST_TICK_NS (5 * NS_PER_MS)
#define SHORTEST_TICK_NS NS_PER_MS

enum verdict {
	VERDICT_SLOW,
	VERDICT_TIMEOUT,
	VERDICT_RELEASE, /* answered early, though no deadline was missed */
	VERDICT_COUNT,
};

/* Belongs to one thread, and serves for all its rounds. */
struct round {
	struct monitor *monitor;
	struct trace_feed *feed;
	int64_t now_ns;
	int64_t next_ns; /* when the next is due, if any work is in flight */

	int64_t tick_ns;
	int64_t cpu_ns;
	int64_t busy_ns;       /* the CPU time that the round before took */
	int64_t suspended_ns;  /* the longest that it has let work off */
	int64_t told_trial_ns; /* when it last spoke of a request on trial */
	bool aborts;
	struct snapshots snapshots[VERDICT_COUNT];
};

int round_init(struct round *round, struct monitor *monitor);
void round_destroy(struct round *round);

void round_begin(struct round *round);

/* Returns true, once, if the work has missed its deadline and its owner should fail it. */
bool round_examine(struct round *round, struct work *work);

/* Notes that the work's caller has been killed. */
void round_release(struct round *round, const struct work *work);

/* Writes the records and messages, and sets off an abort. */
void round_end(struct round *round);
