/*
 * The kernel's events about threads, from perf_event_open().
 *
 * A tap listens to one thread. One that also takes in all threads and processes which that thread
 * starts needs descriptors for every CPU, and writes to rings that such taps share. One that does
 * not has a ring of its own.
 */
#pragma once

#include "daemon/kernel/recorder.h"

struct perf;
struct tap;

enum event_kind {
	EVENT_SWITCH_IN,
	EVENT_PREEMPTED,
	EVENT_SLEEP,
	EVENT_FAULT,     /* as it begins */
	EVENT_MAJOR_END, /* of a fault that had to read */
	EVENT_BIRTH,
	EVENT_EXIT,
	EVENT_NAME,
	EVENT_EXEC,
	EVENT_MAP,
};

struct event_map {
	uint64_t start;
	uint64_t length;
	uint64_t offset;
	dev_t device;
	char name[];
};

struct event {
	int64_t time_ns;
	uint32_t order; /* among those of one time */
	uint8_t kind;
	bool inherited; /* it came through a shared ring */
	pid_t pid;
	pid_t tid;
	union {
		uint64_t address;
		pid_t parent; /* the process */
		char comm[16];
		struct event_map *map;
	};
};

/* Whether this process may use perf events. */
int perf_probe(struct error *why);

/* POLL_FD is an epoll instance, which is woken when a ring fills. */
struct perf *perf_new(struct recorder *recorder, int poll_fd);
void perf_free(struct perf *perf); /* with its taps; takes null */

size_t perf_cpus(const struct perf *perf);

/* Null if it is forbidden, or beyond the limits. May wait while the thread is in execve(). */
struct tap *perf_tap_family(struct perf *perf, pid_t tid);
struct tap *perf_tap_thread(struct perf *perf, pid_t tid);
void perf_untap(struct perf *perf, struct tap *tap);

/* Empties the rings into memory. Returns how many events wait there. */
size_t perf_drain(struct perf *perf);

/* Whether events may have been lost since this was last asked. */
bool perf_take_overflow(struct perf *perf);

/* Hands over the drained events up to UNTIL_NS, in order. */
void perf_deliver(struct perf *perf, int64_t until_ns,
		  void (*visit)(void *context, const struct event *event), void *context);

/* How many events the kernel has lost, at least. */
uint64_t perf_lost(const struct perf *perf);
