/* What the files of this directory share. */
#pragma once

#include <sys/queue.h>

#include "base/hash.h"
#include "daemon/collect/collectives.h"
#include "daemon/collect/functions.h"
#include "daemon/collect/open_flows.h"
#include "daemon/collect/reader.h"
#include "daemon/collect/spans.h"
#include "daemon/monitor/round.h"

/* A thread of a program. */
struct span_thread {
	struct spans *spans;
	struct caller caller;
	struct span_reader reader;
	uint64_t program; /* these two from its hello */
	int64_t joined_ns;
	int64_t held_start_ns;     /* the latest start of a span of its that was held */
	_Atomic uint64_t flows[2]; /* the last blocks that it was given */
	atomic_bool gone;          /* though its memory does not say so */
	struct hash_link by_tid;
	LIST_ENTRY(span_thread) link;

	/* The notes of deadlines.c. */
	struct span_timer *timers; /* for each level, once any has had a deadline */
	int64_t looked_ns;
	bool stopped;

	/* Calls that were given a flow while in progress. The notes' lock guards them. */
	struct watched_call *watched;
	atomic_uint watched_count;
};

struct unseen_note {
	struct record_unseen record;
	unsigned recording; /* the last that has it */
};

/* The latest ends of spans that were lent. No lock is taken under this one. */
struct span_ends {
	pthread_mutex_t lock;
	struct span_end *slots;
	atomic_bool any;
	_Atomic int64_t taken_ns; /* it has had all that came before then */
};

struct held_spans {
	struct held_span **list;
	_Atomic size_t count;
};

struct spans {
	struct monitor *monitor;
	struct span_source source;
	char name[SPAN_SOCKET_MAX];
	size_t root_length;
	struct span_ends ends;
	struct collectives collectives;

	/* The thread that lets programs in and keeps their deadlines. It waits for nothing else. */
	struct spans_listening listening;
	pthread_t watcher;
	struct round round;
	atomic_uint handshakes; /* detached threads */
	atomic_bool complained;
	atomic_bool is_quick; /* the second socket is open */
	atomic_bool stopped;

	/*
	 * Guards what follows it, and may be held while the trace has no room. Only its holder
	 * removes a thread, and new ones come first, so it may walk the list without the other
	 * lock.
	 */
	pthread_mutex_t drain_lock;
	struct trace_feed *feed;
	struct function_lists functions;
	struct open_flows open_flows;
	struct held_spans held;
	int64_t complain_at_ns; /* of lost spans */
	_Atomic uint64_t taken; /* entries and open spans */
	unsigned concluded;     /* the last recording that has been given the open spans */

	/* Guards these, and the threads' watched calls. Only the trace's locks are taken under it.
	 */
	pthread_mutex_t notes_lock;
	struct tally totals;
	struct intern unseen;

	pthread_mutex_t refresh_lock; /* or older settings could overwrite newer ones */

	/* The drain's rest between passes. */
	atomic_uint concluding; /* threads that want the lock above */
	pthread_mutex_t idle_lock;
	pthread_cond_t wake;

	/* Guards the rest. Readers may take it twice. No lock is taken under it but the log's and
	 * the ends'. */
	pthread_rwlock_t lock;
	LIST_HEAD(, span_thread) threads;
	struct hash_table by_tid;
	atomic_uint count;
	uint64_t last_flows; /* the block that was given out last */
	bool draining;       /* there is a thread for that */
	pthread_t drainer;
};

static inline bool span_thread_has_ended(const struct span_thread *thread)
{
	return thread->gone || span_reader_has_ended(&thread->reader);
}

static inline void span_thread_sign(const struct span_thread *thread, struct record_span *record)
{
	record->pid = thread->caller.process.pid;
	record->tid = thread->caller.tid;
	record->rank = thread->caller.process.rank;
	record->comm = thread->caller.process.comm;
	record->inner = (struct record_inner){0};
}

/* spans.c. A new thread is like MODEL, and takes MEMORY even if that fails. */
int spans_add_thread(struct spans *spans, const struct span_thread *model,
		     struct span_memory *memory);
struct span_thread *spans_find_thread(struct spans *spans, pid_t tid); /* needs the lock */
void spans_remove_thread(struct span_thread *thread);
void spans_renew_flows(struct span_thread *thread);
struct span_thread *spans_first_thread(struct spans *spans);

/* handshake.c. Takes one who waits at SOCKET. -EAGAIN if none does; another error if there is no
 * room. */
int spans_admit(struct spans *spans, int socket);

/* Waits until all who have connected are in, or UNTIL_NS has come. */
bool spans_await_handshakes(struct spans *spans, int64_t until_ns);

/* drain.c */
void *spans_drain(void *argument);

/* Records what has ended and what is open, and then nothing more until the next recording. */
void spans_conclude(void *context);

/* ends.c */
int span_ends_init(struct span_ends *ends);
void span_ends_take(struct span_thread *thread);
bool span_ends_has(struct span_ends *ends, uint64_t flow);

/* FLOW, or the nearest span around it that had not ended by then. THREAD names it, and may be null.
 */
uint64_t span_ends_resolve(struct spans *spans, const struct span_thread *thread, uint64_t flow,
			   int64_t time_ns);

/* deadlines.c. Returns whether any work needs looking at. */
bool spans_keep_deadlines(struct spans *spans);

/* calls.c. This gives a call its caller, and its paths as they are recorded. */
void calls_sign(const struct span_thread *thread, struct span_call *call);
const char *calls_relative_path(const struct spans *spans, const char *path);

/* Both need the drain's lock, and add to TOTALS. The second is for a thread that has ended. */
void calls_record(struct span_thread *thread, struct span_call *call, struct tally *totals);
void calls_record_unfinished(struct span_thread *thread, struct tally *totals);

/* call_deadlines.c. Returns whether the thread is in a call that is being watched. */
bool calls_keep_deadlines(struct span_thread *thread);

/* The flow that a call was given while it was in progress, or 0. It is given only once. */
uint64_t calls_take_flow(struct span_thread *thread, const struct span_call *call);

/* unseen.c. The second repeats what still holds, for a recording that lacks it. */
void unseen_add(struct spans *spans, const struct record_unseen *unseen);
void unseen_repeat(struct spans *spans);

/* open_spans.c */
uint64_t spans_find_outer(pid_t tid, const char *socket);
uint64_t spans_innermost(void *context, const struct caller *caller);
void spans_name(void *context, pid_t tid, uint64_t flow, char *text, size_t size);

/* held.c. Ask before a pass for the time by which a span must have ended to be released after it.
 */
bool held_add(struct span_thread *thread, const struct record_span *span);
int64_t held_ripe_ns(struct spans *spans);
void held_release(struct spans *spans, int64_t ripe_ns);
