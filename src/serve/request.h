/* The one wrapper that gives every request its flow ID, deadline, answer and record. */
#pragma once

#include <linux/fuse.h>

#include "backing/backing.h"
#include "backing/creds.h"
#include "serve/callers.h"
#include "serve/fence.h"

#define MAX_TRANSFER MIB

struct request;
struct worker;

/* The filesystem's side of a request. Each runs in the worker, in this order. */
struct request_steps {
	/* Does the operation, under the deadline. Returns what the record calls ret. */
	long (*handle)(struct request *rq);
	/* Lets go of what was taken for it, whether it ran or not. Still under the deadline. */
	void (*finish)(struct request *rq);
	/* Then either the caller is told the result... */
	void (*answer)(struct request *rq, long result);
	/* ...or it was given an error meanwhile, and the kernel will never hear of the result. */
	void (*undo)(struct request *rq, long result);
};

/* Lives on its worker's stack, as long as the backing call: that may be far past the answer. */
struct request {
	/* Set by request_init(). */
	struct worker *worker;
	struct backing *backing;
	const struct fuse_in_header *header;
	char *scratch;  /* MAX_TRANSFER page-aligned bytes for the result */
	char *paths[2]; /* RECORD_PATH_MAX bytes each */

	/* Set by the filesystem before request_serve(). The watchdog reads them from then on. */
	struct record_request record;
	struct claim claim;
	const struct caller *opener; /* valid until the step "finish" */
	bool for_opener;             /* the kernel asks on its own behalf */
	bool cautious;               /* see callers_identify() */
	bool overlaps;               /* its caller may have more like it in flight */
	bool essential;              /* refusing it would lose data or leak a lock or a file */
	uint64_t cached_node;        /* whose page cache is wrong if the result goes untold */

	struct caller caller;
	unsigned window; /* 1 + the trace in which the caller was announced; 0 until then */
	int64_t allowed_ns;
	_Atomic uint64_t
		blocked_by;      /* the hung flow that it is refused for; a handler may set it */
	atomic_bool abandoned;   /* the watchdog has answered it */
	atomic_bool interrupted; /* a lock wait should end */

	/* The watchdog's notes, under the worker's lock. */
	bool reported_slow;
	bool reported_timeout;
	int64_t looked_at_ns;
};

/* Prepares RQ for the message that this worker has just received. */
void request_init(struct request *rq, enum op op);
void request_serve(struct request *rq, const struct request_steps *steps);

/* Makes this thread's backing calls run with these credentials. */
int request_act_as(struct request *rq, const struct creds *creds);

/* Has the kernel write out, and drop, what it caches of a node from OFFSET on. Waits for that. */
void request_write_back(struct request *rq, uint64_t node, off_t offset);

/*
 * Brackets a wait for a lock. In between, a signal breaks the wait once request_should_stop().
 * Fails with -ENOLCK if too many workers wait already.
 */
int request_begin_wait(struct request *rq);
void request_end_wait(struct request *rq);

static inline bool request_should_stop(const struct request *rq)
{
	return rq->interrupted || rq->abandoned;
}
