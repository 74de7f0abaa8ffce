/* A thread's way to the daemon. These calls may change errno. */
#pragma once

#include <stddef.h>

#include "library/protocol.h"

struct span_channel {
	struct span_memory *memory; /* null until it is open */
	uint64_t next_flow;
	uint64_t flows_left;
	uint64_t tail;        /* as last seen */
	uint64_t stuck_since; /* 1 + the tail at which the daemon last failed to make room */
};

/* Returns false if the environment names no daemon. Sets *OUTER to an inherited span, or 0. */
bool span_channel_init(uint64_t *outer);
void span_channel_export(uint64_t outer);

/* After a failure, another try is not due for a while, and never once the daemon has gone. */
bool span_channel_is_due(void);
bool span_channel_open(struct span_channel *channel);
void span_channel_close(struct span_channel *channel);

/* After a fork: the memory is the parent's. */
void span_channel_disown(struct span_channel *channel);

/* 0 if the daemon has given no more. */
uint64_t span_channel_take_flow(struct span_channel *channel);

/*
 * Returns the place for an entry of LENGTH bytes, or null if that is counted as dropped. Unless it
 * is VITAL, room is waited for only while the daemon records.
 */
struct span_entry *span_channel_reserve(struct span_channel *channel, size_t length, bool vital);
void span_channel_publish(struct span_channel *channel, size_t length);

/* Null if it fails. */
void *span_map_private(void *place, size_t size);
