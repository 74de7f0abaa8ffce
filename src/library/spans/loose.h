/*
 * Spans that begin and end in any order, as those of Python's tasks and generators do. They are on
 * no stack: the Python module says which of them a thread is in, whenever that changes. Unlike the
 * calls of span.h, these are not for signal handlers, and one span takes one call at a time.
 */
#pragma once

#include "library/channel/thread.h"

/* The module owns it, as eight numbers that start as zeros. A flow alone is enough to show one. */
struct loose_span {
	uint64_t flow;              /* 0 if it is not recorded */
	uint64_t depth;             /* of the thread's stack, when it began */
	uint64_t slot;              /* of its frame in MEMORY, or 0 if that had none left */
	struct span_memory *memory; /* of the thread that began it */
	struct span_frame *frame;   /* null once it has ended */
	pid_t pid;
};

#pragma GCC visibility push(default)

/* It lies in the thread's innermost span. This and the next show it, and return the CPU time. */
int64_t flowfs_loose_begin(struct loose_span *span, const char *comp, const char *name);

/* From now on the thread is in SPAN, which may be another's, or null. */
int64_t flowfs_loose_show(const struct loose_span *span);

void flowfs_loose_int(struct loose_span *span, const char *key, int64_t value);
void flowfs_loose_text(struct loose_span *span, const char *key, const char *value);

/* Returns false if the daemon cannot see the span before its end. */
bool flowfs_loose_deadline(struct loose_span *span, double seconds);

/* In any thread. IS_LENT if something else may still take itself to be in it. */
void flowfs_loose_end(struct loose_span *span, int64_t cpu_ns, bool is_lent);

/* As span_lend(). */
uint64_t flowfs_loose_lend(void);

#pragma GCC visibility pop
