/* What a thread writes into its frames and its queue. */
#pragma once

#include "library/channel/thread.h"

static inline const char *span_or_unnamed(const char *name)
{
	return name && *name ? name : "unnamed";
}

static inline const char *span_or_other(const char *comp)
{
	return comp && *comp ? comp : "other";
}

/* The length of TEXT within MOST bytes, with no character of UTF-8 cut in two. */
size_t span_cut(const char *text, size_t length, size_t most);

/* A deadline as a frame has it. */
int64_t span_allowed_ns(double seconds);

/* The thread's CPU time at NOW_NS. */
int64_t span_cpu_at(struct thread *thread, int64_t now_ns);

/* ENTRY has the numbers. */
void span_frame_fill(struct span_frame *frame, const struct span_entry *entry, const char *comp,
		     const char *name, size_t length);
void span_frame_set_value(struct span_frame *frame, const char *key, bool is_text,
			  const void *value, size_t length);

/* VALUES are as a frame has them, with keys that it has not. */
void span_frame_add_values(struct span_frame *frame, const char *values, size_t length);

void span_queue_frame(struct thread *thread, const struct span_frame *frame,
		      enum span_entry_kind kind, int64_t dur_ns, int64_t cpu_ns);
void span_queue_end(struct thread *thread, const struct span_frame *frame, int64_t now_ns,
		    int64_t cpu_ns, bool is_lent);
void span_queue_link(struct thread *thread, const struct span_entry *link, const char *name);
void span_queue_functions(struct thread *thread, const char *object, const char *const *names,
			  size_t count);
