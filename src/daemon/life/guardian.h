/*
 * A process with a hung call cannot exit, even after SIGKILL, and so would keep its FUSE connection
 * open and its callers stuck. The guardian is a small process that shares the daemon's table of
 * descriptors. When the daemon's main thread ends, it closes the connection and the sockets in the
 * daemon's place, unmounts, and cuts a torn line off the trace. If a mount cannot be removed yet,
 * it stays to try again.
 */
#pragma once

#include <limits.h>

#include "control/identity.h"
#include "daemon/serve/ring_table.h"
#include "daemon/trace/tracer.h"

struct attachment {
	atomic_int fuse_fd; /* negative unless there is a connection to close */
	int request_fd;     /* its clone: see server.h */
	atomic_bool attached;
	int under_fd;           /* the directory that the mount covers */
	_Atomic pid_t detacher; /* a process that hangs on the path to it; or 0 */
	struct mount_identity identity;
	char point[PATH_MAX];
	struct ring_table *ring_table;
};

/* In memory that both processes see. */
struct guarded {
	struct trace_extent trace;
	bool private; /* the mounts go with their namespace, which it would only keep alive */
	int count;
	struct attachment mounts[];
};

bool attachment_is_connected(const struct attachment *mount);

/* As detach_mount(), but it may be called again and again: one attempt at most hangs. */
int attachment_detach(struct attachment *mount, bool lazy);

/* The pause before the next attempt, given the last, or 0. */
int64_t attachment_pause_ns(int64_t last_ns);

/* Call it before the process has threads. Returns NULL with errno set on failure. */
struct guarded *guardian_start(int mounts, bool private);
