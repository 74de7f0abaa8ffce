/* What a thread writes into its frames and its queue. */
#pragma once

#include "library/channel/thread.h"

/* ENTRY has the numbers. */
void span_frame_fill(struct span_frame *frame, const struct span_entry *entry, const char *comp,
		     const char *name, size_t length);
void span_frame_set_value(struct span_frame *frame, const char *key, bool is_text,
			  const void *value, size_t length);

void span_queue_frame(struct thread *thread, const struct span_frame *frame,
		      enum span_entry_kind kind, int64_t dur_ns, int64_t cpu_ns);
void span_queue_link(struct thread *thread, const struct span_entry *link, const char *name);
void span_queue_functions(struct thread *thread, const char *object, const char *const *names,
			  size_t count);
