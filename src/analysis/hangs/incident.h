/* One hang, summed up from the waits that it caused. */
#pragma once

#include "analysis/sums/layouts.h"
#include "analysis/sums/trouble.h"
#include "base/words.h"

#define GAP_US 1000000 /* stalls that come closer than this are of one hang */

/* A request or a blocked thread that had to wait. */
struct stall {
	json_t *record;
	const struct watched *watched; /* null for a thread */
	const struct site *site;
	int64_t start_us;
	int64_t seen_us;  /* it still waited then */
	int64_t reach_us; /* it may have waited until then */
	int64_t back_us;  /* when it was over; 0 if it was not */
	bool is_proof;    /* of a hang. The others only join one */
	bool missed;      /* a deadline */
	bool is_behind;   /* flowfs or the kernel held it back for another */
	size_t parent;    /* a stall of the same hang that comes no later */
};

/* LIST is in order of start. Null if none of them proves a hang. */
json_t *incident_of(const struct stall *list, size_t count, struct sites *sites,
		    const struct layouts *layouts);

/* incident_targets.c: the OSTs on which its calls waited, as a list and in words. */
json_t *incident_targets(const struct stall *list, size_t count, const struct layouts *layouts);
struct words incident_say_targets(const json_t *incident);

/* incident_lines.c: its facts as a list of "label" and "text". */
json_t *incident_lines(const json_t *incident);

/* "The store hung for 35 s". */
struct words incident_headline(const json_t *incident);
