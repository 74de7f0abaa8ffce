/*
 * The calling thread's spans, for the rest of the library. Each call does nothing while spans are
 * off, preserves errno, and may be made in a signal handler, except span_make_inheritable().
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "flowfs/record.h"

/* Set by a constructor of priority 101, and never cleared. */
extern __attribute__((visibility("hidden"))) bool span_library_on;

static inline bool span_is_on(void)
{
	return span_library_on;
}

/* Only ever compared. FUNCTION is null for the program's own spans, which flowfs_end() may end. */
struct span_key {
	const void *function;
	const void *frame;
};

/* NAME need not be terminated. */
void span_push(const char *comp, const char *name, size_t length, struct span_key key);

/*
 * Ends the innermost span with this key, and first those inside it, which a longjmp or an exception
 * has skipped. Does nothing if there is none. Past 65536 levels spans are only counted.
 */
void span_pop(struct span_key key);

/* The same for the innermost span whose key has no function. */
void span_pop_own(void);

/* Returns false if there is no open span. */
bool span_innermost_key(struct span_key *key);

void span_set_value(const char *key, bool is_text, const void *value, size_t length);
void span_set_deadline(int64_t allowed_ns);
void span_link(const char *name, int64_t id, enum link_phase phase);

/*
 * Sets a variable, by which the innermost span encloses the spans and requests of programs that are
 * started from now on, whether or not they have the library.
 */
void span_make_inheritable(void);

/* Tells which functions of the file OBJECT become spans. The daemon leaves out repetitions. */
void span_send_functions(const char *object, const char *const *names, size_t count);
