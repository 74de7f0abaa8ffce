/* Who is calling: from a request's thread id to its process, rank and job. */
#pragma once

#include <sys/types.h>

#include "daemon/trace/tracer.h"

#define SPAN_SOCKET_MAX 64 /* bytes in its name, with the terminator */

struct callers;

struct caller {
	pid_t tid; /* 0 if unknown */
	struct record_process process;
	int cpu;             /* one that it is bound to, or -1 if it may run wherever we may */
	uint64_t outer_span; /* the flow that its environment names, or 0 */
};

struct callers *callers_new(void);
void callers_free(struct callers *callers);

/* The flow of the span that encloses a whole program. It may wait, as for the environment. */
typedef uint64_t callers_span_finder(pid_t tid, const char *socket);

/* From now on, each new program is looked at with FIND too. SOCKET is kept. */
void callers_expect_spans(struct callers *callers, callers_span_finder *find, const char *socket);

/*
 * Fills in CALLER, and tells the tracer of it if it is new.
 *
 * A caller may ask for reads, writes and closes while it holds its own address space or is in
 * execve(), and looking at its environment would then deadlock. For those, CAUTIOUS leaves
 * that to another thread. If it cannot tell in time, rank and job are OPENER's (if not null).
 */
void callers_identify(struct callers *callers, struct trace_feed *feed, pid_t tid, int64_t now_ns,
		      bool cautious, const struct caller *opener, struct caller *caller);

/* Notes that the thread's request has just ended. */
void callers_seen(struct callers *callers, pid_t tid, bool cautious, int64_t now_ns);

/* Tells the tracer of a caller identified earlier, if it has been forgotten since. */
void callers_announce(struct callers *callers, struct trace_feed *feed,
		      const struct record_process *process, int64_t now_ns);

/* The same for one that has spoken for itself. Its threads all give the same PROGRAM, and get one
 * PROCESS. */
void callers_introduce(struct callers *callers, struct trace_feed *feed,
		       struct record_process *process, uint64_t program, int64_t now_ns);
