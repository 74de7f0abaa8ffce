/*
 * Where each record goes on a timeline. A viewer cannot show slices that partly overlap on one
 * track, so a thread has as many lanes as it had requests at once. Lines are only roughly in time
 * order, so the lanes are settled in a reading of their own, before anything is drawn.
 */
#pragma once

#include "analysis/export/common.h"

/* Viewers round times. Edges that must keep their order are at least this far apart. */
#define TIMELINE_GAP_NS INT64_C(4)

#define DAEMON_PID INT32_MIN

struct process {
	const struct origin *origin;
	int32_t pid; /* DAEMON_PID for the mount's own tracks */
	int32_t rank;
	char comm[64];
	bool shown;
};

struct thread {
	struct process *process;
	int32_t tid;
	bool has_spans;
};

/* A thread has a track of each kind, numbered in this order. */
enum track_kind {
	TRACK_CALLS, /* spans, links and requests */
	TRACK_STATES,
	TRACK_FAULTS,
	TRACK_KINDS,
};

struct lane {
	const struct thread *thread;
	enum track_kind kind;
	uint32_t ordinal; /* within its track */
};

/* A request with a slow, timeout or late record. */
struct export_trouble {
	size_t answer; /* 1 + the number of its op record's placement, or 0 */
	size_t latest; /* the same for its last slow or timeout record */
	bool abandoned;
	bool late;
};

struct slice {
	int64_t start_ns;
	int64_t end_ns;
	uint32_t track; /* a track's number, and a lane's once they are settled */
	bool drawn;
	bool is_first_lane;
};

/* One for each record that timeline_places(), in the order of reading. */
struct placement {
	struct slice request; /* on the caller's thread; a record of another type has only this */
	struct slice backing; /* on the daemon's */
	uint64_t flow;
	uint64_t span;
	int64_t pushed_ns; /* how much later than recorded it is drawn */
	uint32_t outer;    /* 1 + the number of its span's placement, if it fits in there */
	uint32_t root;     /* the same for the outermost one that it is drawn in */
	uint32_t origin;
	uint32_t bytes;
	int16_t op;
	uint8_t type;
	bool is_nested;
	bool open_ended; /* the result is known to be missing, and not merely unrecorded */
};

struct export_timeline {
	struct intern origins, processes, threads, troubles;
	struct intern openings; /* of size_t: the number of the placement that made a handle */
	struct intern ends;     /* of int64_t, by origin: the last time that is known of it */
	struct intern spans;    /* of size_t, by origin and flow: the number of a placement */
	struct list placements, lanes;
	struct list links, faults, reads; /* for arrows.c */
	struct intern link_names;
	int64_t start_ns, end_ns;
};

int timeline_build(struct export_timeline *timeline, struct export_job *job);
void timeline_free(struct export_timeline *timeline);

static inline bool timeline_places(const struct entry *entry)
{
	if (entry_is_request(entry))
		return !entry_is_of_span(entry);
	return entry->type == RECORD_SPAN || entry->type == RECORD_LINK ||
	       entry->type == RECORD_THREAD || entry->type == RECORD_FAULT;
}

static inline bool timeline_is_request(const struct placement *placed)
{
	return entry_is_request(&(struct entry){.type = placed->type});
}

static inline struct thread *timeline_thread(const struct export_timeline *timeline, uint32_t track)
{
	return intern_at(&timeline->threads, track / TRACK_KINDS);
}

static inline int64_t timeline_time_ns(const struct entry *entry)
{
	return MIN(MAX(entry->ts_us, 0), INT64_C(1) << 52) * 1000;
}

static inline struct placement *timeline_placement(const struct export_timeline *timeline,
						   size_t number)
{
	return (struct placement *)timeline->placements.items + number;
}

/* Whether a request's slice has room for a reply inside it. */
static inline bool slice_has_room(const struct slice *slice)
{
	return slice->end_ns - slice->start_ns >= 8 * TIMELINE_GAP_NS;
}

/* Each gives null if there is none. */
struct process *timeline_process(struct export_timeline *timeline, size_t origin, int32_t pid);
struct export_trouble *timeline_trouble(struct export_timeline *timeline,
					const struct placement *placed);
struct placement *timeline_opening(struct export_timeline *timeline, size_t origin, uint64_t flow);
struct placement *timeline_span(struct export_timeline *timeline, size_t origin, uint64_t flow);
