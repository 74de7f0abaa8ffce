/* How a thread sleeps, and the one test of whether that is a wait for a store. */
#pragma once

#include <sys/types.h>

#include "base/clock.h"
#include "daemon/watch/calls.h"

/* NFS sends a call again every 3 s at the most, which takes a few context switches. */
#define RETRY_GAP_NS (2 * NS_PER_S)
#define RETRY_SWITCHES 16

/* Lustre wakes a thread once a second. One that wakes more often is taken to get answers. */
#define WAKE_GAP_NS (NS_PER_S / 2)

enum sleep_trait {
	SLEEP_STOPPED = 1 << 0,  /* by a signal, a debugger or a freezer; or it has ended */
	SLEEP_HARMLESS = 1 << 1, /* no filesystem is waited for, whatever the thread's state */
	SLEEP_STORE = 1 << 2,    /* a store itself is, and not a lock that a request may hold */
	SLEEP_PAGE = 1 << 3,     /* a file's page is, which may be the buffer of any call */
	SLEEP_STEADY = 1 << 4,   /* it is woken only when what it waits for has come */
	SLEEP_POLLS = 1 << 5,    /* it wakes several times a second to see if it may go on */
};

struct sleep {
	char state;
	unsigned traits;
	uint64_t switches;
	uint64_t sleeps; /* those of the switches that it chose */
	char wchan[64];  /* empty if the kernel does not say */
};

/* Neither waits. The first is enough to see whether the thread has run; the second adds where it
 * sleeps. A thread that is gone counts as stopped. */
struct sleep sleep_read(pid_t tid);
void sleep_locate(pid_t tid, struct sleep *sleep);

/* Whether WAKES in TIME_NS are more than a thread has that waits in vain. */
static inline bool sleep_has_got_answers(const struct sleep *sleep, uint64_t wakes, int64_t time_ns)
{
	return wakes > (sleep->traits & SLEEP_STEADY
				? 0
				: RETRY_SWITCHES + (uint64_t)(time_ns / WAKE_GAP_NS));
}

/* With CALL_FILES, for a call that is not known yet, it tells whether the wait can be one. */
bool sleep_is_for_store(const struct sleep *sleep, enum call_kind kind);
