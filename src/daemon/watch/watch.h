/*
 * Finds threads of the job that wait in the kernel for a filesystem although no request of theirs
 * is in flight. It looks at /proc from a thread of its own, in which all hooks are called.
 */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "base/proc.h"
#include "daemon/stack/stacks.h"

struct watch;

/* A request that is not answered yet. */
struct watch_request {
	pid_t tid;        /* the thread that waits for it, or 0 */
	pid_t helped_pid; /* a process whose helper thread does it, or 0 */
	uint64_t flow;
	int64_t age_ns;
	int64_t deadline_ns; /* the time allowed; 0 if unlimited */
	const char *path;    /* absolute, or null if nothing can queue behind it */
};

typedef void watch_request_visitor(void *state, const struct watch_request *request);
typedef void watch_blocked_visitor(void *state, const struct record_blocked *blocked);

struct watch_setup {
	int64_t slow_ns;     /* 0 for never */
	int64_t deadline_ns; /* likewise */
	const char *action;  /* for the record of a missed deadline */
	struct stacks *stacks;
	void *context;

	/*
	 * The job is the descendants of these processes: returns a list to be freed. Without this
	 * hook it is those given to watch_add().
	 */
	size_t (*roots)(void *context, pid_t **pids);
	void (*requests)(void *context, watch_request_visitor *visit, void *state);

	/* At SLOW_NS and at DEADLINE_NS. It has an action if the deadline counts as missed. */
	void (*report)(void *context, const struct record_blocked *blocked, bool first);
	void (*looked)(void *context); /* after each look and its reports */
};

struct watch *watch_start(const struct watch_setup *setup);

/* No hook is called once this has returned. The rest may be used until watch_free(). */
void watch_stop(struct watch *watch);
void watch_free(struct watch *watch);

/* Adds a process, without its descendants, until it ends. Cheap enough for every request. */
void watch_add(struct watch *watch, pid_t pid);

/* Adds to PIDS those that were added and may not have ended. Never waits for a look. */
void watch_list_added(struct watch *watch, struct pids *pids);

/* Visits those that were blocked at the last look. Never waits for a look. */
void watch_each(struct watch *watch, watch_blocked_visitor *visit, void *state);
