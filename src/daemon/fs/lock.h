/*
 * Locks reach the backing file. An flock() goes on the handle's own descriptor. The fcntl locks of
 * one owner (a process, or an open file for OFD locks) on one node become OFD locks on a descriptor
 * kept for that pair: with one per handle, a process would conflict with itself.
 *
 * What each owner was granted is noted, so that a late call can leave just that on the store.
 */
#pragma once

#include "daemon/fs/fs_request.h"

struct lock_owner {
	uint64_t id;
	bool of_flock; /* then it stands for a handle, and borrows its descriptor */
	pid_t pid;
	int fd;
	struct turns turns;

	/* The latest handle to lock, or 0 once closed. Until then, it is kept even without locks.
	 */
	_Atomic uint64_t open_flow;

	/* Under the node table's lock. */
	unsigned users;
	LIST_ENTRY(lock_owner) link;
};

/* owners.c. The first two return it with a user, whom locks_put_owner() takes away. */
struct lock_owner *locks_find_owner(struct fs_request *req);
struct lock_owner *locks_obtain_owner(struct fs_request *req);
void locks_put_owner(struct fs *fs, struct lock_owner *owner); /* may be null */

/* The process that holds CONFLICT through this mount, or 0. */
pid_t locks_find_holder(struct fs_request *req, const struct flock *conflict);

/* Whether another owner holds a lock on the request's file through this mount. */
bool locks_have_other_holder(const struct fs_request *req);

/* Whether any lock that was asked through HANDLE is still held. */
bool locks_are_held_through(struct fs *fs, const struct handle *handle);

/* Any close() by a process drops its locks on the file. Returns what coherence_publish() does. */
int locks_close_owner(struct fs_request *req);
void locks_release_handle(struct fs *fs, struct handle *handle);

/* holding.c. One call to the store, which fails as a system call does. */
int locks_set(const struct lock_owner *owner, short type, struct byte_range span, bool wait);

/* Unlock, in their turn: SPAN except for what was granted since REQ came, or a handle's locks. */
long locks_drop(struct fs_request *req, struct lock_owner *owner, struct byte_range span);
void locks_drop_handle(struct lock_owner *owner, const struct handle *handle);

/* Makes the store hold what the owner was granted, on the bytes whose turn REQ has. */
void locks_restore(struct fs_request *req);

struct lock_waiter {
	struct fs_request *req;
	bool listed;

	/* Under the node table's lock. */
	uint64_t searched; /* by the request with this flow */
	LIST_ENTRY(lock_waiter) link;
};

/* deadlock.c. These bracket a wait for a lock, unless the first fails with -EDEADLK. */
int locks_begin_waiting(struct fs_request *req, struct lock_waiter *waiter);
void locks_end_waiting(struct lock_waiter *waiter);

/* lock.c. One of these ends each setlk and flock: before it is answered, or if it was abandoned. */
void locks_confirm(struct fs_request *req, long result);
void locks_undo(struct fs_request *req);
