/*
 * Lets one thread act as a caller, so that the backing filesystem itself decides what is allowed,
 * who owns a new file and which setuid bits a write clears. io_uring takes the submitter's
 * credentials with each call.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct creds {
	uid_t uid;
	gid_t gid;
	uint64_t capabilities;
	size_t group_count;
	gid_t *groups;
};

/* UID and GID are the request's; the rest is read from the thread. Never waits on the caller. */
int creds_of_thread(struct creds *creds, pid_t tid, uid_t uid, gid_t gid);

/* Root with every capability that the daemon has. Needs no freeing. */
struct creds creds_of_daemon(void);

int creds_copy(struct creds *copy, const struct creds *creds);
void creds_free(struct creds *creds);

/* Changes this thread only. CURRENT remembers what it acts as, and starts as creds_unknown(). */
int creds_assume(struct creds *current, const struct creds *wanted);
struct creds creds_unknown(void);

/* Makes only these of the thread's capabilities effective. */
int creds_limit_capabilities(uint64_t capabilities);
