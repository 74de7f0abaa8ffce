/*
 * Locks reach the backing file. An flock() goes on the handle's own descriptor. The fcntl locks of
 * one owner (a process, or an open file for OFD locks) on one node become OFD locks on a descriptor
 * kept for that pair: with one per handle, a process would conflict with itself.
 */
#pragma once

#include "fs/call.h"

struct lock_owner {
	uint64_t id;
	pid_t pid;
	int fd;
	atomic_uint takers; /* requests that are getting a lock for it */

	/* Under the node table's lock. */
	unsigned users;
	bool listed;
	const struct handle *handle; /* the latest to lock; an OFD lock ends with its release */
	LIST_ENTRY(lock_owner) link;
};

/*
 * owners.c. The first two return it with a user, whom locks_put_owner() takes away. The second also
 * counts a taker, whom the caller takes away.
 */
struct lock_owner *locks_find_owner(struct call *call);
int locks_obtain_owner(struct call *call, struct lock_owner **owner);
void locks_put_owner(struct fs *fs, struct lock_owner *owner); /* may be null */

/* The process that holds CONFLICT through this mount, or 0. */
pid_t locks_find_holder(struct call *call, const struct flock *conflict);

/* Any close() by a process drops its locks on the file. */
void locks_close_owner(struct call *call);
void locks_release_handle(struct fs *fs, struct handle *handle);

/* lock.c: gives back a lock that was granted after its caller had been told otherwise. */
void locks_undo(struct call *call);
