/*
 * The store's descriptors that this process has been granted. Nothing here waits for a lock or
 * allocates, so any of it may run in a signal handler; in doubt it says no.
 */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "library/shortcut/protocol.h"

/* For one of the program's descriptors. The fields hold still while it has users. */
struct held_grant {
	_Alignas(64) atomic_int users; /* -1 while it is being changed */
	int fd;
	uint64_t device;
	uint64_t inode;
	int flags;
	uint32_t id; /* 0 if none is held */
	uint32_t tag;
	int store_fd;
	atomic_uint refusals_left; /* transfers until the daemon is asked again */
	const struct board *board;
};

void grants_init(void);

/* Whether FD is a regular file on one of our mounts. It makes no request. */
bool grants_is_ours(int fd, struct statx *file);

/* Null if the transfer has to go through the mount. *QUEUE is this thread's. */
struct held_grant *grants_take(int fd, const struct statx *file, int flags, struct queue **queue);
void grants_put(struct held_grant *grant);

/* After the program has closed FD, and before it puts another file there. */
void grants_closed(int fd);
void grants_vacate(int fd);
