/*
 * A thread that empties a spool into a sink.
 *
 * It can be abandoned only while it is in a call on its sink, and from then on it touches nothing
 * but its own memory. So it may stay stuck past the end of the tracer, the feeds and the log.
 */
#pragma once

#include "daemon/trace/feed.h"
#include "daemon/trace/sink.h"

struct writer;

struct writer_links {
	struct spool *spool;
	struct feeds *feeds;
	struct log *log;
	struct trace_extent *extent; /* may be null */
};

struct writer_outcome {
	int error;           /* -ETIMEDOUT if the sink got stuck */
	bool footer_written; /* with an error, it is the sync that failed */
	unsigned pieces;
	char path[PATH_MAX]; /* empty if no file could be made */
};

/* Writes HEADER first. It takes over SINK if it succeeds. */
int writer_start(struct writer **writer, const struct writer_links *links, const struct sink *sink,
		 const char *header, const struct trace_settings *settings);

/* Lets a writer whose header waits begin. It takes HEADER, unless null, in place of the first. */
void writer_release(struct writer *writer, char *header);

/* The file that is being written now. */
void writer_path(struct writer *writer, char path[PATH_MAX]);

/* Writes HEADER and all that FAILED, which has finished, did not, to a new file in DIRECTORY. */
int writer_start_rescue(struct writer **writer, const struct writer *failed, const char *directory,
			const char *header);

/* For the last footer. Comes before the spool is closed. */
void writer_set_ending(struct writer *writer, struct record_ending ending);

/* Has the file removed at the end, if the sink created it. */
void writer_discard(struct writer *writer);

/* Waits for the end of a closed spool, but for no call on the sink longer than PATIENCE_NS. */
void writer_finish(struct writer *writer, int64_t patience_ns, struct writer_outcome *outcome);
void writer_unref(struct writer *writer);
