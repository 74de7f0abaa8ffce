/* A ring that the kernel fills with perf records, and the events that are read from it. */
#pragma once

#include <linux/perf_event.h>

#include "daemon/kernel/perf.h"

/* What every record is asked to carry. */
#define RING_SAMPLE_TYPE (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR)

/* Records do not say which counter they are of, so those of major faults differ in size. */
#define RING_MAJOR_SAMPLE_TYPE (RING_SAMPLE_TYPE | PERF_SAMPLE_PERIOD)

struct perf_ring {
	struct perf_event_mmap_page *page; /* null if there is none */
	size_t size;                       /* of the data, a power of two */
	bool shared;
	bool was_full; /* and the kernel has not yet said what that cost */
};

/* Starts as zeros. */
struct events {
	struct event *list;
	size_t count;
	size_t room;
	uint32_t order;
	uint64_t lost;
	bool overflow;
};

int perf_ring_map(struct perf_ring *ring, int fd, size_t size);
void perf_ring_unmap(struct perf_ring *ring);
void perf_ring_drain(struct perf_ring *ring, struct events *events);

/* Frees what the first COUNT hold, and moves the rest up. */
void events_remove(struct events *events, size_t count);
