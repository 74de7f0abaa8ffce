/* The kernel's side as records: thread, fault and counter. */
#pragma once

#include "daemon/trace/tracer.h"

enum thread_state {
	STATE_RUNNING,
	STATE_RUNNABLE,
	STATE_WAITING,
	STATE_COUNT
};

enum precision {
	PRECISION_EXACT,
	PRECISION_MERGED,  /* its length is a true total, and its place is not exact */
	PRECISION_SAMPLED, /* from /proc */
};

struct stretch {
	int64_t start_ns;
	int64_t dur_ns;
	enum thread_state state;
	enum precision precision;
};

struct record_fault {
	int64_t start_ns;
	int64_t dur_ns;
	uint64_t count;
	uint64_t major;
	const char *path; /* or null */
	int64_t offset;
	bool sampled;
};

struct record_counter {
	int64_t start_ns;
	int64_t dur_ns;
	const char *path;   /* the directory; null for the whole host */
	const char *device; /* likewise */
	const char *name;
	const char *unit;
	double value;
};

/* Whose the records are, and where they go. With a null feed they go nowhere. */
struct subject {
	struct trace_feed *feed;
	int32_t pid;
	int32_t tid;
	int32_t rank;
};

void trace_stretch(const struct subject *subject, const struct stretch *stretch);
void trace_fault(const struct subject *subject, const struct record_fault *fault);
void trace_counter(struct trace_feed *feed, const struct record_counter *counter);
