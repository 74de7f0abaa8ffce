/*
 * The calling thread's spans, for the rest of the library. Each call does nothing while spans are
 * off, preserves errno, and may be made in a signal handler.
 */
#pragma once

#include "library/channel/thread.h"

static inline bool span_is_on(void)
{
	return library_socket;
}

/* Where the shortcut's library is loaded before libflowfs, the loader gives both the first one's.
 */
#define SHARED(name) __asm__(SPAN_SYMBOL(name)) __attribute__((visibility("default")))

/* NAME need not be terminated. */
void span_push(const char *comp, const char *name, size_t length, struct span_key key) SHARED(push);

/*
 * Ends the innermost span with this key, and first those inside it, which a longjmp or an exception
 * has skipped. Does nothing if there is none. Past 65536 levels spans are only counted.
 */
void span_pop(struct span_key key) SHARED(pop);

struct span_start {
	const char *comp;
	const char *name;
	size_t name_length;
	const char *values; /* as a frame has them */
	size_t values_length;
	bool is_call; /* its CPU time, which takes a system call, is read only if that is wanted */
	bool only_shown; /* the daemon sees it while it lasts, and it leaves no record */
};

/* Those two, for a span that has values from its start and gains more at its end. */
void span_push_start(const struct span_start *start, struct span_key key);
void span_pop_with(struct span_key key, const char *values, size_t length);

/* As span_pop(), for the innermost span whose key has no function. */
void span_pop_own(void) SHARED(pop_own);

/* Returns false if there is no open span. */
bool span_innermost_key(struct span_key *key) SHARED(innermost_key);

void span_set_value(const char *key, bool is_text, const void *value, size_t length)
	SHARED(set_value);
void span_set_deadline(int64_t allowed_ns) SHARED(set_deadline);
void span_link(const char *name, int64_t id, enum link_phase phase) SHARED(link);

/* As thread_lend(). */
uint64_t span_lend(void) SHARED(lend);

/* Tells which functions of the file OBJECT become spans. The daemon leaves out repetitions. */
void span_send_functions(const char *object, const char *const *names, size_t count)
	SHARED(send_functions);
