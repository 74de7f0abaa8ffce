/* A program's spans, on their way into a feed. They are recorded under the category "app". */
#pragma once

#include "daemon/trace/tracer.h"

/* CONCLUDE is called as each recording is about to stop. Set it before any thread can stop one. */
void trace_spans_before_stop(struct trace_feed *feed, void (*conclude)(void *), void *context);

/* Both leave out what had ended before the recording began. A span may be summed, and is told what
 * was within it. */
void trace_span(struct trace_feed *feed, struct record_span *span);
void trace_link(struct trace_feed *feed, const struct record_span *link);
bool trace_sums_quick_spans(const struct trace_feed *feed);

/* LIST is an object's path and then names, each with its terminator. */
void trace_functions(struct trace_feed *feed, int32_t pid, const char *list, size_t length);

/* These are recorded whatever the categories and filters. KEYS are those after the host. */
void trace_unseen(struct trace_feed *feed, const struct record_unseen *unseen);
void trace_layout(struct trace_feed *feed, json_t *keys, int64_t time_ns);

/* Counts spans and links that were lost before they got here. Returns whether the trace lacks any.
 */
bool trace_lost_spans(struct trace_feed *feed, uint64_t count);

/* An open span, as its record would have it. */
json_t *trace_span_to_json(const struct trace_feed *feed, const struct record_span *span);
