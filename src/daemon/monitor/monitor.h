/*
 * Watches and records work in flight, for all mounts of a daemon. It knows nothing of FUSE.
 *
 * Whoever owns a piece of work calls monitor_begin(), shows it to round_examine() every few
 * milliseconds (round.h) and to snapshots_add() for a status (snapshot.h), and ends with
 * monitor_record(). The owner keeps those calls on one piece of work from overlapping.
 */
#pragma once

#include "base/date.h"
#include "base/log.h"
#include "config/config.h"
#include "daemon/layouts/locator.h"
#include "daemon/monitor/activity.h"
#include "daemon/monitor/callers.h"
#include "daemon/monitor/inject.h"
#include "daemon/stack/stacks.h"
#include "daemon/watch/timer.h"
#include "daemon/watch/watch.h"

/* Whoever knows the programs' open spans. No call waits for anything but a brief lock. */
struct span_source {
	/* The flow of the span that the caller is in, or 0. */
	uint64_t (*innermost)(void *context, const struct caller *caller);

	/* Writes ", in 'inner' in 'outer'" for FLOW, which may well be thread TID's; or nothing. */
	void (*name)(void *context, pid_t tid, uint64_t flow, char *text, size_t size);
	void (*destroy)(void *context); /* with the monitor */
	void *context;
};

struct spans;

struct monitor {
	_Alignas(CACHE_LINE) _Atomic uint64_t flows; /* the last that was given out */
	_Alignas(CACHE_LINE) const struct config *config;
	struct tracer *tracer;
	struct log *log;
	int event_fd; /* an eventfd, written when "aborting" is set */
	int64_t allowed_ns[OP_COUNT];
	struct zone zone; /* as at the start, since the watchdog cannot wait to ask */
	struct callers *callers;
	struct watch *_Atomic users; /* is told of each caller; or null */
	struct spans *spans;         /* null if they could not start, as is the next */
	const struct span_source *span_source;
	struct locator *locator; /* null without Lustre */
	struct stacks *stacks;   /* null if they could not start */
	struct injector injector;
	struct activity activity;

	_Atomic uint64_t timeouts;
	_Atomic uint64_t misses; /* those, and the missed deadlines of blocked threads */
	_Atomic time_t missed_at;
	_Atomic uint64_t failed; /* timeouts that did more than warn */
	atomic_bool aborting;    /* a deadline was missed under --on-timeout abort */

	/* Writebacks that the store refused. Whoever counts one has named its file in the log. */
	atomic_ullong lost_writes;
};

/* An operation in flight. */
struct work {
	struct record_request *record;
	pid_t tid;                   /* the thread of ours that does it, or 0 */
	const _Atomic enum via *via; /* its route so far; may be null */
	struct timer timer;
	bool awaits_lock;     /* that another holds; else a long time is the store's */
	bool is_asynchronous; /* so another thread of the caller's may be doing it */
	bool is_quiet;        /* it gets its records, and its owner speaks for it */
	bool may_be_right;    /* so its deadline only warns, and is no miss */
	bool ends_run;        /* its miss aborts, unless the user has chosen an action */
	uint64_t behind;      /* the hung flow for which that time was cut short */
	int64_t seen_ns;      /* by round_examine() */
	struct stack_order stack;
};

/* Takes STACKS. */
int monitor_init(struct monitor *monitor, const struct config *config, struct tracer *tracer,
		 struct log *log, struct stacks *stacks, int event_fd);
void monitor_destroy(struct monitor *monitor);

/* The date and time, for a message. It never waits. */
struct date_text monitor_date(const struct monitor *monitor);

/* Gives the work's record a flow ID, and the work the deadline of its operation. */
void monitor_begin(struct monitor *monitor, struct work *work);

/* Counts a missed deadline, of work or of a blocked thread, that had this ACTION. */
void monitor_count_miss(struct monitor *monitor, enum on_timeout action);

/* Once a miss has been reported: sets off the abort, if that is its ACTION. */
void monitor_heed_miss(struct monitor *monitor, enum on_timeout action);

/* The work begins or ends waiting for a lock that another holds. */
void monitor_note_lock_wait(const struct monitor *monitor, struct work *work, bool waits);

static inline uint64_t monitor_span_of(const struct monitor *monitor, const struct caller *caller)
{
	const struct span_source *source = monitor->span_source;

	return source ? source->innermost(source->context, caller) : 0;
}

/* Writes the op record and counts the activity. Totals are the owner's, with tally_add_result(). */
void monitor_record(struct monitor *monitor, struct trace_feed *feed,
		    const struct record_request *record, const struct record_result *result);
