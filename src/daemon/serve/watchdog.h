/*
 * Keeps the deadlines of a mount's requests, and waits on nothing. One event loop with linked
 * timeouts could not: a timeout does not end a call that has started, submitting can itself block,
 * a few hung calls use up a thread's kernel helpers, and many operations have no opcode.
 */
#pragma once

#include "daemon/monitor/round.h"
#include "daemon/serve/invalidate.h"

#define INTERRUPT_SLOTS 4096
#define DYING_SLOTS 1024
#define SUSPECT_SLOTS 1024

struct interrupt {
	uint64_t unique;
	int64_t at_ns;
};

/* A request whose caller may have been killed. */
struct suspect_caller {
	uint64_t flow;
	pid_t tid;
	bool dying;
};

struct watchdog {
	pthread_t thread;
	struct round round;
	struct invalidation *stale;                    /* to start once the locks are free */
	struct suspect_caller suspects[SUSPECT_SLOTS]; /* more wait for the next round */
	size_t suspect_count;
	pid_t dying[DYING_SLOTS]; /* callers lately found killed */
	int64_t hurry_until_ns;
	atomic_bool asleep;
	atomic_bool in_round; /* it may have answered a request that it has yet to report */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t wake;
	bool roused;
	bool quit;
	struct interrupt interrupts[INTERRUPT_SLOTS];
	size_t interrupt_count; /* ever; the array holds the latest */
};

int watchdog_start(struct server *server);
void watchdog_stop(struct watchdog *watchdog);
void watchdog_rouse(struct watchdog *watchdog);
void watchdog_note_interrupt(struct watchdog *watchdog, uint64_t unique);
