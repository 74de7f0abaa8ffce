/* An open file or directory. It outlives its release for as long as a call still uses it. */
#pragma once

#include "daemon/fs/mpi_io.h"
#include "daemon/fs/nodes.h"
#include "daemon/serve/request.h"

struct fs_request;
struct fs;

struct handle {
	atomic_uint references;
	int fd;
	struct fs *fs;
	struct node *node;         /* holds a reference */
	struct contents *contents; /* likewise; null for a directory */
	uint64_t flow;
	struct caller opener;
	struct creds creds; /* the opener's */
	bool writable;
	bool mappable; /* a shared mapping of it can be written to */
	bool direct_io;
	_Atomic enum mpi_io_use mpi_io;
	atomic_uint losses_told;
	atomic_int late_error; /* see late_error.h */
	atomic_bool told_late_error;
	atomic_bool syncing; /* an fsync is under way, or its late error is not yet kept */
	atomic_bool has_unsynced_writeback; /* whose error the store may yet give */
	atomic_bool took_locks;
	atomic_bool unlocking; /* its release has come, and writes pages back before the locks go */
	_Atomic int64_t closed_ns;  /* the latest close() of one of its descriptors */
	_Atomic int64_t flushed_ns; /* when that ended */

	/* Under the node table's lock. */
	struct alias *alias; /* the name that it was opened by, while that lasts */
	bool retired;
	LIST_ENTRY(handle) link;
	LIST_ENTRY(handle) fs_link;

	/* Calls that agree on the descriptor's status flags share it; others wait their turn. */
	pthread_mutex_t gate;
	pthread_cond_t gate_free;
	unsigned users;
	int status_flags;

	off_t position; /* of a directory, under the gate's mutex; -1 if unknown */
};

/* Claims room for one more open file, before a call that may create or truncate it. */
int handle_reserve(struct fs_request *req);

/* Makes the handle that REQ answers with. Takes FD and the reservation, even on failure. */
int handle_open(struct fs_request *req, struct node *node, int fd, int flags);

/* Takes it off its node, and drops the locks that it holds. The kernel's reference remains. */
void handle_retire(struct fs *fs, struct handle *handle);
void handle_put(struct fs *fs, struct handle *handle); /* may be null */

/* The same, but never waits for the store. */
void handle_put_promptly(struct fs *fs, struct handle *handle);

/* Brackets a call for which the flags in MASK (O_APPEND and the like) must be as in FLAGS. */
int handle_enter(struct handle *handle, int mask, int flags);
void handle_leave(struct handle *handle);
