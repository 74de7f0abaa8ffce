/*
 * A process with a hung call cannot exit, even after SIGKILL, and so would keep its FUSE connection
 * open and its callers stuck. The guardian is a small process that shares the daemon's table of
 * descriptors. When the daemon's main thread ends, it closes the connection and the sockets in the
 * daemon's place, unmounts, and cuts a torn line off the trace.
 */
#pragma once

#include <limits.h>

#include "control/identity.h"
#include "serve/ring_table.h"
#include "trace/tracer.h"

struct attachment {
	atomic_int fuse_fd; /* negative unless there is a connection to close */
	atomic_bool attached;
	int under_fd; /* the directory that the mount covers */
	struct mount_identity identity;
	char point[PATH_MAX];
	struct ring_table *ring_table;
};

/* In memory that both processes see. */
struct guarded {
	struct trace_extent trace;
	int count;
	struct attachment mounts[];
};

bool attachment_is_connected(const struct attachment *mount);

/* Call it before the process has threads. Returns NULL with errno set on failure. */
struct guarded *guardian_start(int mounts);
