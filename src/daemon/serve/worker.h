/* A worker is a thread that serves one request at a time. The pool is all those of one mount. */
#pragma once

#include <signal.h>

#include "daemon/serve/request.h"
#include "daemon/serve/transport.h"

#define SIGNAL_WAKE SIGURG /* breaks a worker's wait for a lock; repeats of it do not queue */

struct worker {
	struct server *server;
	const struct transport_ops *transport; /* of its present message */
	void *own;                             /* what that transport keeps for this worker */
	void (*run)(struct worker *worker);
	int cpu; /* to be pinned to, or -1 */
	pthread_t thread;
	pid_t tid;
	struct backing backing;
	struct creds creds;
	struct trace_feed *feed;

	char *memory;
	char *scratch;
	struct fuse_in_header *message; /* placed so that a write's data starts on a page */
	void *ticket; /* what the transport answers it by; whoever takes the message over takes this
		       */
	int64_t received_ns;
	int64_t served_ns; /* how long the request took */
	bool tmpfile;      /* the message was a TMPFILE, and now reads CREATE */
	bool last;   /* nobody else could take the next request, so it must not call the store */
	int refusal; /* of its message, by room.h: 0, -EAGAIN or -EINTR */
	int64_t looked_at_ns;       /* at the caller of a message that waits */
	_Atomic int64_t entered_ns; /* since when it takes up room (room.h), or 0 */
	atomic_bool dependent;
	char paths[2][RECORD_PATH_MAX];

	/* Settles who answers. Never held across a call. */
	pthread_mutex_t lock;
	struct request *request;
	struct tally answered;
	atomic_bool busy; /* from the receipt of a request to its op record */

	LIST_ENTRY(worker) link; /* under the pool's lock */
};

struct pool {
	pthread_mutex_t lock;
	LIST_HEAD(, worker) workers;
	atomic_uint count;
	struct tally answered; /* by workers that have left */
	atomic_uint lock_waiters;
	_Atomic int64_t short_until_ns; /* a worker has lately failed to start */
	TAILQ_HEAD(, room_waiter) queue;
	_Alignas(CACHE_LINE) atomic_uint working; /* requests, and calls that were given up on */
	atomic_uint queued;
	atomic_uint dependents;
};

struct worker_setup {
	const char *name;
	const struct transport_ops *transport;
	void *own; /* RUN frees it */
	void (*run)(struct worker *worker);
	int cpu;
};

/* A null SETUP says that the caller had no memory for its part, and fails. */
int worker_spawn(struct server *server, const struct worker_setup *setup);
struct worker *worker_current(void);
