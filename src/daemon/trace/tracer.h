/*
 * Takes records from many threads and writes them to the trace file from a thread of its own.
 *
 * A tracer lives as long as its mount. It records between tracer_start() and tracer_stop(), and at
 * other times it discards what it is given. Apart from tracer_start(), nothing here touches the
 * trace file in the calling thread, so a full or hung trace disk costs records and nothing else.
 */
#pragma once

#include <jansson.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "base/error.h"
#include "base/log.h"
#include "flowfs/record.h"

struct tracer;

/* One thread's way into the tracer. Writing to it needs no shared lock, allocation or call. */
struct trace_feed;

/*
 * Where the file's last whole line ends. It is kept in memory that outlives the daemon, so that a
 * write torn by SIGKILL can be cut off.
 */
struct trace_extent {
	atomic_int fd; /* negative while no regular file is open */
	_Atomic int64_t whole_bytes;
};

struct trace_start {
	unsigned recording; /* counts from 1 */
	char path[4096];
};

struct trace_settings {
	int directory_fd;           /* PATH is relative to this; it bypasses the mount. Not kept */
	const char *path;           /* as for openat(), with %h and %p */
	const char *directory_name; /* the absolute name of directory_fd, for messages */
	bool expanded;              /* a % in PATH is only a character */
	dev_t own_device;           /* the mount's, on which no trace may lie; or 0 */
	bool force;
	unsigned categories;
	uint64_t buffer_size;
	const char *path_glob; /* null for all paths. Not kept */
	int64_t min_duration_ns;
	uint64_t rotate_size;        /* 0 for one file */
	unsigned keep;               /* pieces; 0 for all */
	struct trace_start *started; /* gets the result; may be null */
	json_t *header;    /* keys for the header besides those that the tracer knows. Not kept */
	bool header_waits; /* nothing is written until tracer_complete_header() or the stop */
	void (*annotate)(json_t *header, unsigned categories); /* adds more keys; may be null */
};

/* Whoever has records only while they are wanted. No start or stop overlaps these calls. */
struct trace_follower {
	void (*started)(void *context, unsigned categories);
	void (*stopping)(void *context); /* what it writes now is still recorded */
	void *context;
};

struct trace_summary {
	char path[4096];    /* absolute */
	char rescued[4096]; /* where the part that could not be written was saved, or empty */
	uint64_t requests;
	uint64_t ops;
	uint64_t dropped; /* records of all types */
	uint64_t timeouts;
	unsigned pieces; /* PATH is the last, and the counts are of all */
	bool complete;   /* PATH ends with its footer */
};

/* EXTENT may be null. The clock's offset to the epoch and the host's name are taken here. */
struct tracer *tracer_new(struct log *log, struct trace_extent *extent);
void tracer_free(struct tracer *tracer); /* after all its feeds */

/* There is one follower at most. It is told at once of a recording that is under way. */
void tracer_follow(struct tracer *tracer, const struct trace_follower *follower);

/* Creates the file, which may block, and queues the header. -EBUSY if it is recording. */
int tracer_start(struct tracer *tracer, const struct trace_settings *settings, struct error *error);

/* Adds the keys of EXTRA that a waiting header lacks, and lets it be written. */
void tracer_complete_header(struct tracer *tracer, json_t *extra);

/*
 * Writes what is buffered and the footer, and syncs the file. Once the file has taken nothing for
 * PATIENCE_NS, or has failed, the rest is saved under $TMPDIR and a message says where. Feeds may
 * be in use meanwhile. -ENOENT if it was not recording.
 */
int tracer_stop(struct tracer *tracer, int64_t patience_ns, struct trace_summary *summary);

/* Waits until UNTIL_NS and stops RECORDING, or returns as soon as that has ended otherwise. */
void tracer_stop_at(struct tracer *tracer, unsigned recording, int64_t until_ns,
		    int64_t patience_ns);

/*
 * Makes every start fail from now on, also one that is opening its file. The next stop is the
 * mount's end, and its footer has STATUS unless that is negative.
 */
void tracer_retire(struct tracer *tracer, int status);

/* How many starts have succeeded. */
unsigned tracer_recordings(const struct tracer *tracer);

/* Stops, and removes a file that tracer_start() created for a mount that then failed. */
void tracer_discard(struct tracer *tracer);

/* The categories being recorded, 0 if none. */
unsigned tracer_categories(const struct tracer *tracer);

const char *tracer_host(const struct tracer *tracer);

/*
 * When the buffer is full an ordinary feed waits briefly and then drops its record. An URGENT feed
 * never waits, and has room set aside for it. Freeing a feed loses none of its records.
 */
struct trace_feed *trace_feed_new(struct tracer *tracer, bool urgent);
void trace_feed_free(struct trace_feed *feed);

/*
 * trace_op() honours the categories and filters, and sums what is too quick or finds no room. It
 * returns whether the request was to have a record. The others ignore all that.
 */
bool trace_op(struct trace_feed *feed, const struct record_request *request,
	      const struct record_result *result);
void trace_late(struct trace_feed *feed, const struct record_request *request,
		const struct record_result *result);
void trace_slow(struct trace_feed *feed, const struct record_request *request,
		const struct record_wait *wait);
void trace_timeout(struct trace_feed *feed, const struct record_request *request,
		   const struct record_wait *wait);
void trace_blocked(struct trace_feed *feed, const struct record_blocked *blocked);

/*
 * Tells of a new caller, also while nothing is recorded. Later files repeat its record if they need
 * it, until a pid that is the same modulo TRACE_CALLERS takes its place.
 */
#define TRACE_CALLERS 4096
void trace_process(struct trace_feed *feed, const struct record_process *process, int64_t now_ns);

/* Counts op records that were lost before they got here. */
void trace_lost_ops(struct trace_feed *feed, uint64_t count);

/* The same for records of other types. It is for the caller to say why. */
void trace_lost_records(struct trace_feed *feed, uint64_t count);

/* False if nothing is being recorded. */
bool trace_mark(struct trace_feed *feed, const char *text, int64_t now_ns);

/* A request in flight, as its slow record would have it. */
json_t *tracer_wait_to_json(const struct tracer *tracer, const struct record_request *request,
			    const struct record_wait *wait);

json_t *tracer_blocked_to_json(const struct tracer *tracer, const struct record_blocked *blocked);

/* {path, dropped} of the recording, or JSON's null. Never waits, not even for a stop. */
json_t *tracer_state_to_json(struct tracer *tracer);
