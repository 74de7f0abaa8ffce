/* When requests of one kind ran and what they moved, in slots that widen as the trace grows. */
#pragma once

#include <stdint.h>

#define TIMELINE_SLOTS 2048

/* Times are nanoseconds since the start of the set. */
struct timeline_slot {
	double bytes;
	double dur_ns;
	uint64_t requests; /* that start in it */
	int64_t first_ns;  /* the part of the slot in which something ran */
	int64_t last_ns;   /* 0 if nothing did */
};

/* The slots are a ring, so that idle time before the first request takes none. */
struct timeline {
	unsigned widenings;
	int64_t first_ns;
	int64_t last_ns; /* 0 while it is empty */
	struct timeline_slot slots[TIMELINE_SLOTS];
};

int64_t timeline_step_ns(const struct timeline *timeline);

/* The bytes are spread evenly over the request's time. */
void timeline_add(struct timeline *timeline, int64_t start_ns, int64_t dur_ns, uint64_t bytes);

/* The same for several requests, which are spread too. */
void timeline_add_many(struct timeline *timeline, struct timeline_slot all);
void timeline_merge(struct timeline *into, const struct timeline *from);

/* The sum of an interval whose ends are multiples of the step. */
struct timeline_slot timeline_between(const struct timeline *timeline, int64_t from_ns,
				      int64_t to_ns);

void timeline_pour(struct timeline_slot *into, struct timeline_slot from);
