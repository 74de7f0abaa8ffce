/* The estimate of the time that flowfs added to its callers'. docs/reports.md has the method. */
#pragma once

#include "analysis/reader/entry.h"

#define ASSUMED_TRIP_NS 15000

/* On a host with a CPU to spare, a trip takes far less. */
#define BUSY_TRIP_NS 200000

/* A lookup that takes longer has asked a disk or a server, as the bare call would have. */
#define CACHED_LOOKUP_NS 20000

/* Of some requests. */
struct cost {
	uint64_t requests;
	double added_ns;
	double store_ns; /* what they would have taken without flowfs */
};

enum cost_group {
	COST_TRANSFERS,
	COST_LOOKUPS,
	COST_SYNCS,
	COST_OTHERS,
	COST_GROUPS,
};

/* What one mount's header says. */
struct mount_traits {
	int64_t trip_ns;
	bool trip_assumed;
	unsigned quicker_count; /* pauses that were too short to hold such a trip */
	int64_t quicker_ns;     /* the longest of them */
	bool walks_paths;       /* each name on the way to a file is a request */
	bool has_shortcut;
	bool one_writer; /* its kernel may let only one write at a time into any file */
};

/* The end of a thread's latest request. */
struct last_answer {
	int32_t tid;
	bool mid_walk; /* its system call went on */
	int op;
	size_t path_length;
	uint64_t flow;
	int64_t at_ns;
	int64_t dur_ns;
	int64_t newest_ns; /* the latest end so far, since lines are out of order */
	uint32_t run;      /* requests that have followed at once since it last paused */
	uint32_t last_run; /* before that pause */
};

/* What interrupted loops of requests that otherwise followed at once. */
struct breaks {
	uint64_t count;
	uint64_t regular; /* after as many requests as the time before */
	uint64_t within;  /* not between two requests, but in one */
	double ns;        /* of the COUNT */
};

struct overhead {
	struct last_answer threads[1024]; /* direct-mapped */
	struct mount_traits mount;        /* the current trace's */
	struct cost groups[COST_GROUPS];
	double trips_ns;
	double own_ns;
	double lookups_ns;
	uint64_t assumed_trips;
	double busy_trips_ns; /* of TRIPS_NS, what rests on a measure of over BUSY_TRIP_NS */
	struct breaks breaks;
	double paths_would_help_ns;
	double shortcut_would_help_ns;
};

/* HEADER is null for a trace that has none. */
void overhead_begin_trace(struct overhead *overhead, const json_t *header);
void overhead_add(struct overhead *overhead, const struct entry *entry, int64_t start_ns);
void overhead_add_sum(struct overhead *overhead, const struct entry *entry);
void overhead_merge(struct overhead *into, const struct overhead *from);

/* The time that may have gone to trips that waited for a CPU. 0 without signs of a crowded host. */
double overhead_unsure_ns(const struct overhead *overhead);
