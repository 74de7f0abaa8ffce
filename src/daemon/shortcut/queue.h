/* Reads a thread's queue, which a program that is buggy, or was killed, may have left in any state.
 */
#pragma once

#include <stdbool.h>

#include "library/shortcut/protocol.h"

struct queue_reader {
	struct queue *queue;
	uint64_t tail;
	uint64_t dropped; /* as far as it has been counted */
};

/*
 * Calls VISIT for each finished transfer that makes sense at NOW_NS, and returns how many others
 * there were, or were dropped. It does a bounded amount of work.
 */
uint64_t queue_drain(struct queue_reader *reader, int64_t now_ns,
		     void (*visit)(const struct transfer *transfer, void *context), void *context);

/* Whether a transfer is in progress, and all before it have been drained. */
bool queue_peek(const struct queue_reader *reader, int64_t now_ns, struct transfer *transfer);
