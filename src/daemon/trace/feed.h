/* What the tracer shares with its feeds. */
#pragma once

#include <limits.h>
#include <pthread.h>
#include <sys/queue.h>

#include "daemon/trace/spool.h"
#include "daemon/trace/tracer.h"

/* Stands before each line in the spool, so that the writer need not read JSON. */
struct line_tag {
	int64_t ts_us;
	int32_t pid; /* 0 if the record has none */
	uint32_t length : 24;
	uint32_t type : 8;
};

#define TAG_SIZE sizeof(struct line_tag)

struct known_caller {
	struct record_process process;
	int64_t since_ns;
	unsigned file; /* the last that has its record, or that the record was queued for */
};

struct feeds {
	struct encoder encoder;
	atomic_uint categories;
	_Atomic int64_t min_duration_ns;
	atomic_bool rotating;
	atomic_bool by_path;
	char path_glob[PATH_MAX]; /* changes only while SPOOL is null */
	/* Read under a feed's lock: once it is null and the feeds are collected, none uses it. */
	struct spool *_Atomic spool;

	/* Called before a recording stops, to write what is still held elsewhere. May be null. */
	void (*conclude)(void *context);
	void *conclude_context;

	pthread_mutex_t lock; /* guards the list */
	LIST_HEAD(, trace_feed) list;

	pthread_mutex_t callers_lock; /* guards what follows. No lock is taken under it */
	unsigned file;                /* counts headers: of recordings, pieces and rescues */
	_Atomic int64_t started_ns;   /* of the recording, before which no record is dated */
	struct known_caller callers[TRACE_CALLERS]; /* by pid, also while nothing is recorded */
};

struct trace_feed *feeds_add(struct feeds *feeds, bool urgent);

struct feeds *feed_owner(const struct trace_feed *feed);
const struct encoder *feed_encoder(const struct trace_feed *feed);

/* LINE has room for a tag, and then LENGTH bytes. Null is a record that counts as dropped. Returns
 * false if it was dropped. */
bool feed_put(struct trace_feed *feed, enum record_type type, int64_t time_ns, int32_t pid,
	      char *line, size_t length);

/* The recording's sums, which last until feed_leave_sums(); or null, and then that is not called.
 */
struct sums *feed_enter_sums(struct trace_feed *feed);
void feed_leave_sums(struct trace_feed *feed, bool due_has_changed);

static inline void feeds_conclude(const struct feeds *feeds)
{
	if (feeds->conclude)
		feeds->conclude(feeds->conclude_context);
}

/* Hands the records and counts that the feeds hold to their spool. */
void feeds_collect(struct feeds *feeds);

/* Notes that a header is written, after which the callers need their process records again. */
void feeds_begin_file(struct feeds *feeds, bool begins_recording);
