/*
 * Owners in a user namespace that maps only our own IDs.
 *
 * The kernel refuses to change, rename or remove a file whose cached owner is unmapped. So it is
 * given our IDs for every file, and the store decides. But stat() is filled from the reply itself,
 * which the kernel leaves out of its cache if the attributes were invalidated meanwhile. Thus a
 * stat of another's file gets the true IDs, which show as nobody's, just after an invalidation.
 *
 * That discards other replies on their way too, with the sizes in them. A larger size is forced on
 * the kernel (size.h), but a smaller one cannot be. So the invalidation is left out for an open
 * file that another client has just made shorter.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct fs_request;

/* What is done through the mount to others' files. Under the node table's lock. */
struct ids_activity {
	unsigned changing;  /* requests that may change a size */
	int64_t changed_ns; /* when the last of them ended */
	int64_t granted_ns; /* a lock */
};

struct ids {
	bool only_own; /* are mapped */
	uid_t uid;
	gid_t gid;
	pthread_mutex_t lock; /* keeps the grant of a lock from falling into an invalidation */
	struct ids_activity
		activity[1024]; /* shared out by node ID, since it outlasts open files */
};

/* Runs the request's handler by RUN, and leaves in its attributes the IDs to answer with. */
long ids_serve(struct fs_request *req, long (*run)(struct fs_request *req));
