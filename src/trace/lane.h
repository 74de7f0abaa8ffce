/* What the tracer shares with its lanes. */
#pragma once

#include <limits.h>
#include <pthread.h>
#include <sys/queue.h>

#include "trace/spool.h"
#include "trace/tracer.h"

struct lanes {
	struct encoder encoder;
	atomic_uint categories;
	atomic_uint window;
	_Atomic int64_t min_duration_ns;
	atomic_bool rotating;
	atomic_bool by_path;
	char path_glob[PATH_MAX]; /* changes only while SPOOL is null */
	/* Read under a lane's lock: once it is null and the lanes are collected, none uses it. */
	struct spool *_Atomic spool;

	pthread_mutex_t lock; /* guards the list */
	LIST_HEAD(, trace_lane) list;
};

struct trace_lane *lanes_add(struct lanes *lanes, bool urgent);

/* Hands the records and counts that the lanes hold to their spool. */
void lanes_collect(struct lanes *lanes);
