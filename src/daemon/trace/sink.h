/* The file behind a trace. These calls may block for ever; one thread at a time makes them. */
#pragma once

#include <limits.h>

#include "daemon/trace/packer.h"
#include "daemon/trace/tracer.h"

struct sink {
	int fd;
	int parent_fd;
	bool regular;
	bool created;
	struct packer *packer; /* null for a plain file */
	int64_t whole_bytes;   /* where the last whole batch ends */
	int earlier_error;     /* of syncing an earlier piece */
	dev_t own_device;
	char stem[NAME_MAX + 1]; /* of a first piece: its name without the number */
	char name[NAME_MAX + 1];
	char path[PATH_MAX]; /* absolute, for messages */
};

#define SINK_NONE ((struct sink){.fd = -1, .parent_fd = -1})

/* Replaces %h, %p and %%. Both return false if the result does not fit. */
bool sink_expand(char *out, size_t size, const char *pattern, const char *host);

/* Turns "t.jsonl.gz" into "t.TAG.jsonl.gz". A name without such endings gets the tag last. */
bool sink_tag_name(char *path, size_t size, const char *tag);

/* On failure these leave nothing open. */
int sink_open(struct sink *sink, const struct trace_settings *settings, const char *host,
	      struct error *error);
int sink_open_piece(struct sink *sink, const struct sink *previous, const char *stem,
		    unsigned number, bool force);
int sink_open_temporary(struct sink *sink, const char *directory);

/* Takes whole lines. After a failure a regular file is as it was before the call. */
int sink_write(struct sink *sink, const char *lines, size_t length);

/* Replaces the file NAME.latest beside a regular one with LINES, whole; or removes it. */
int sink_keep_latest(struct sink *sink, const char *lines, size_t length);
void sink_remove_latest(struct sink *sink);

/* Whether a write that failed with ERROR may be made again. */
bool sink_may_retry(const struct sink *sink, int error);

int sink_sync(struct sink *sink);

/* Unlinks the file, if this sink created it. */
void sink_remove(struct sink *sink);
void sink_close(struct sink *sink);
