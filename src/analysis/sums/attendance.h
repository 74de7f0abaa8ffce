/*
 * Who came to the collectives that took long, and what each rank did meanwhile. It takes a second
 * reading, with no filter: a rank that came late made a short call like a million others.
 */
#pragma once

#include "analysis/reader/runs.h"
#include "analysis/sums/waits.h"

#define MOST_COLLECTIVES 256
#define MOST_SEATS 1000000 /* ranks, in all of them together */
#define MOST_ACTIVITIES 12

struct stretch_of_call {
	uint64_t flow;
	int32_t tid;
	int64_t start_us;
	int64_t end_us; /* or when it was last seen to go on */
	bool has_ended;
	bool is_span;
	enum layer layer;
};

/* A span, a request or a wait in the kernel, which was long or never ended. */
struct activity {
	struct stretch_of_call time;
	json_t *record;
	bool is_store;
	bool timed_out;
};

/* Of a mount. */
struct place {
	const struct recording *recording; /* may be null */
	size_t run;
	int64_t heard_us; /* the last of any rank */
};

/* A process with a rank. */
struct member {
	uint64_t mount;
	int32_t pid;
	int32_t rank;
	char host[256];
	struct place *place;
	struct member *next_of_rank;
	int64_t first_us;
	int64_t last_us;
	bool uses_library;
	struct activity activities[MOST_ACTIVITIES];

	/* Its last request or call of a library that ended. */
	struct stretch_of_call last;
	char last_name[64];
	char last_file[256];

	/* By layer, the last that cannot lie within a call of it. LAYER_NONE is for requests. */
	struct stretch_of_call beyond[LAYER_MPI + 1];
};

struct collective {
	const struct wait *wait; /* the longest */
	size_t run;
	const char *file;
	const char *name;
	int64_t sequence; /* 0 above MPI-IO, where calls are matched by name and time */
	bool is_declared; /* a record says that it is collective */
	char *ranks;      /* null if the trace does not say */
	struct collective *next_of_file;
};

/* A member's call that belongs to a collective, or has its number. */
struct visit {
	struct stretch_of_call time; /* without a flow if there is none */
	bool is_other;               /* of another function */
	uint64_t earlier;            /* its calls before that one, or of that name */
	bool is_summed;              /* so when it came is unknown */
};

struct attendance {
	struct collective collectives[MOST_COLLECTIVES]; /* those that never ended come first */
	size_t count;
	bool has_folded_calls; /* which may be anybody's */
	struct intern files;   /* the first collective on each */
	struct intern members; /* by mount and pid */
	struct intern ranks;   /* the first member, by run and rank */
	struct intern visits;
	struct intern mounts;
};

/* Null without memory. It points into WAITS and RUNS. */
struct attendance *attendance_new(const struct waits *waits, const struct runs_found *runs);
void attendance_free(struct attendance *attendance);
int attendance_add(void *context, const struct entry *entry);

/* Null for one that left no record. */
const struct member *attendance_waiter(struct attendance *attendance,
				       const struct collective *collective);
const struct member *attendance_member(struct attendance *attendance,
				       const struct collective *collective, int32_t rank);

/* Never null. MEMBER may be. */
const struct visit *attendance_visit(struct attendance *attendance,
				     const struct collective *collective,
				     const struct member *member);

/* A call whose end was not recorded is over if its thread has made another. */
static inline bool member_is_still_in(const struct member *member,
				      const struct stretch_of_call *call)
{
	const struct stretch_of_call *next = &member->beyond[call->layer];

	return call->start_us && !call->has_ended &&
	       ((call->is_span && call->layer == LAYER_NONE) || next->tid != call->tid ||
		next->start_us <= call->end_us);
}
