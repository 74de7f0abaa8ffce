/* One thread's stretches on their way to the trace. They never overlap, and their totals hold. */
#pragma once

#include "base/clock.h"
#include "daemon/kernel/records.h"

/* A stretch that has lasted this long is written, and goes on as another. */
#define LONGEST_STRETCH_NS (5 * NS_PER_S)

/* Starts as zeros. */
struct stretches {
	/* What the kernel has told of since the last settling. */
	struct stretch *fresh;
	size_t fresh_count;
	size_t fresh_room;

	struct stretch last; /* may still grow */

	/* The short stretches before it, as one total for each state. */
	struct stretch bundle[STATE_COUNT];
	unsigned bundle_states;
	unsigned bundle_pieces;
};

/* Keeps a stretch until stretches_settle(). */
void stretches_note(struct stretches *stretches, const struct stretch *stretch);

/*
 * Passes on what was noted. The kernel does not tell when a thread is woken, so a wait includes the
 * time in the run queue that follows it. DELAY_NS is the time in that queue which is not yet in any
 * stretch. What the runnable stretches leave of it is taken from the ends of the waits. Returns the
 * rest.
 */
int64_t stretches_settle(struct stretches *stretches, const struct subject *subject,
			 int64_t delay_ns);

/* Passes on a stretch that needs no settling. */
void stretches_add(struct stretches *stretches, const struct subject *subject,
		   struct stretch stretch);

/* Writes all that is held, and frees it. They may be added to again. */
void stretches_flush(struct stretches *stretches, const struct subject *subject);
