/* The file behind a trace. Any of these calls may block for ever; one thread at a time makes them.
 */
#pragma once

#include <limits.h>

#include "trace/packer.h"
#include "trace/tracer.h"

struct sink {
	int fd;
	int parent_fd;
	bool regular;
	bool created;
	struct packer *packer; /* null for a plain file */
	int64_t whole_bytes;   /* where the last whole batch ends */
	char name[NAME_MAX + 1];
	char path[PATH_MAX]; /* absolute, for messages */
};

#define SINK_NONE ((struct sink){.fd = -1, .parent_fd = -1})

/* On failure both leave nothing open. */
int sink_open(struct sink *sink, const struct trace_settings *settings, const char *host,
	      struct error *error);
int sink_open_temporary(struct sink *sink, const char *directory);

/* Takes whole lines. After a failure a regular file is as it was before the call. */
int sink_write(struct sink *sink, const char *lines, size_t length);

/* Whether a write that failed with ERROR may be made again. */
bool sink_may_retry(const struct sink *sink, int error);

int sink_sync(struct sink *sink);

/* Unlinks the file, if this sink created it. */
void sink_remove(struct sink *sink);
void sink_close(struct sink *sink);
