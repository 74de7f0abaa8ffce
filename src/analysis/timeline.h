/* When requests of one kind ran and what they moved, in slots that widen as the trace grows. */
#pragma once

#include <stdint.h>

#define TIMELINE_SLOTS 2048

/* Times are nanoseconds since the start of the set. */
struct timeline_slot {
	double bytes;
	int64_t first_ns; /* the part of the slot in which something ran */
	int64_t last_ns;  /* 0 if nothing did */
};

struct timeline {
	unsigned widenings;
	struct timeline_slot slots[TIMELINE_SLOTS];
};

int64_t timeline_step_ns(const struct timeline *timeline);

/* The bytes are spread evenly over the request's time. */
void timeline_add(struct timeline *timeline, int64_t start_ns, int64_t dur_ns, uint64_t bytes);

/* Widens the finer of the two first. */
void timeline_merge(struct timeline *into, struct timeline *from);

/* From the first start to the last end, less the pauses between phases. */
int64_t timeline_active_ns(const struct timeline *timeline);

/* The bytes in a stretch whose ends are multiples of the step. */
double timeline_bytes(const struct timeline *timeline, int64_t from_ns, int64_t to_ns);
