/*
 * The calling thread's way to the daemon, which its calls and its spans share. All of this
 * preserves errno, and may be used in a signal handler.
 */
#pragma once

#include <errno.h>

#include "base/util.h"
#include "library/protocol.h"

#define SPAN_LEVELS 65536
#define NO_FRAME UINT32_MAX

/* Only ever compared. FUNCTION is null for the program's own spans, which flowfs_end() may end. */
struct span_key {
	const void *function;
	const void *frame;
};

/* An open span. One without a frame is not recorded: it is too deep, or a parent process's. */
struct level {
	struct span_key key;
	uint64_t flow; /* its own, or else that of the nearest around it */
	uint32_t frame;
	bool only_shown; /* its frame is never queued, and nothing lies in it */
};

struct thread {
	pid_t pid;
	struct span_memory *memory; /* null until it has joined */
	uint64_t tail;              /* of the queue, as last seen */
	uint64_t stuck_since;       /* 1 + the tail at which the daemon last failed to make room */
	uint64_t unreported[2];     /* spans and calls that were dropped before it joined */
	uint64_t next_flow;
	uint64_t flows_left;

	uint64_t calls;
	unsigned call_depth;
	const void *call_stacks[CALL_DEPTH]; /* where each call in progress has its stack frame */

	uint64_t innermost;
	int64_t cpu_ns;
	int64_t cpu_read_ns; /* when */
	size_t depth;
	size_t excess;      /* open spans that have no level */
	size_t lent_depth;  /* so many levels have been lent */
	struct level shown; /* a loose span, unless its flow is 0 */
	size_t shown_depth; /* so many levels lie outside it */
	struct level levels[SPAN_LEVELS];
};

/* What a thread enters the library for. */
enum purpose {
	FOR_SPAN,
	FOR_CALL,
	FOR_NO_RECORD,
};

/* The daemon's socket, or null while the library is off. A constructor of priority 101 sets it. */
extern __attribute__((visibility("hidden"))) const char *library_socket;

/* Without a system call. It is 0 after a raw clone(), until a thread enters. */
pid_t library_pid(void);

/* For whoever may come before that constructor. */
void library_start(void);

/* Null if nothing is to be done: the library is off, or a signal has interrupted it. */
struct thread *thread_enter(enum purpose purpose);
void thread_leave(struct thread *const *thread);

/* The thread is about to jump, perhaps out of a handler that has interrupted the library. */
void thread_note_jump(void);

#define ENTER(thread, purpose)                                                                     \
	CLEANUP(thread_leave) struct thread *const thread = thread_enter(purpose)

/* Joins if need be. Counts a record as dropped if that fails. */
bool thread_has_memory(struct thread *thread, enum purpose purpose);

static inline bool thread_shows_loose(const struct thread *thread)
{
	return thread->shown.flow && thread->depth <= thread->shown_depth;
}

void thread_show_innermost(struct thread *thread);

/* The innermost span, for a command to lie in. 0 if it is the one that the process lies in. */
uint64_t thread_lend(struct thread *thread);

/* "NAME=VALUE", by which a program and what it starts lie in that span. */
#define SPAN_VARIABLE_MAX 160
void span_write_variable(char variable[SPAN_VARIABLE_MAX], uint64_t flow);

/* Copies ENVIRONMENT, which may be null, with that variable in place of any like it. */
size_t span_environment_size(char *const *environment);
char **span_copy_environment(char **copy, char *const *environment, char *variable);

/* 0 if the daemon has given no more. */
uint64_t thread_take_flow(struct thread *thread);

/*
 * Returns the place for an entry of LENGTH bytes, or null if that is counted as dropped. A span's
 * waits for room only while the daemon records, unless it is VITAL.
 */
struct span_entry *thread_reserve(struct thread *thread, size_t length, enum purpose purpose,
				  bool vital);
void thread_publish(struct thread *thread, size_t length);
