/* What the tracer shares with its feeds. */
#pragma once

#include <limits.h>
#include <pthread.h>
#include <sys/queue.h>

#include "trace/spool.h"
#include "trace/tracer.h"

struct feeds {
	struct encoder encoder;
	atomic_uint categories;
	atomic_uint window;
	_Atomic int64_t min_duration_ns;
	atomic_bool rotating;
	atomic_bool by_path;
	char path_glob[PATH_MAX]; /* changes only while SPOOL is null */
	/* Read under a feed's lock: once it is null and the feeds are collected, none uses it. */
	struct spool *_Atomic spool;

	pthread_mutex_t lock; /* guards the list */
	LIST_HEAD(, trace_feed) list;
};

struct trace_feed *feeds_add(struct feeds *feeds, bool urgent);

/* Hands the records and counts that the feeds hold to their spool. */
void feeds_collect(struct feeds *feeds);
