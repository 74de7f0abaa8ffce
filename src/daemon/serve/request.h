/* The one wrapper that gives every request its flow ID, deadline, answer and record. */
#pragma once

#include <linux/fuse.h>

#include "daemon/backing/backing.h"
#include "daemon/backing/creds.h"
#include "daemon/monitor/monitor.h"
#include "daemon/serve/fence.h"
#include "daemon/serve/invalidate.h"

/* Where pages are large, 1 MiB that is aligned to 4 KiB touches one more of them. */
#define MAX_TRANSFER (MIB + (getpagesize() > 4096 ? (size_t)getpagesize() : 0))

struct request;
struct worker;

/* The filesystem's side of a request. Each runs in the worker, in this order. */
struct request_steps {
	/* Waits for its turn, under the deadline. -EAGAIN has the fences asked again. */
	int (*queue)(struct request *rq);
	/* Does the operation, under the deadline. Returns what the record calls ret. */
	long (*handle)(struct request *rq);
	/* Lets go of what was taken for it, whether it ran or not. Still under the deadline. */
	void (*finish)(struct request *rq, long result);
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
	bool essential; /* refusing it would lose data or leak a lock or a file */

	/* Set by the filesystem before request_serve(). The watchdog reads them from then on. */
	struct record_request record;
	struct claim claim;
	const struct caller *opener; /* valid until the step "finish" */
	bool for_opener;             /* the kernel asks on its own behalf */
	bool cautious;               /* see callers_identify() */
	bool overlaps;               /* its caller may have more like it in flight */
	bool cache_is_ahead;         /* the kernel has put the change into its pages already */
	uint64_t cached_node;        /* whose page cache is wrong if the result goes untold */

	struct caller caller;
	struct work work;            /* under the worker's lock, once published */
	_Atomic uint64_t blocked_by; /* the hung flow that it is refused for */
	atomic_bool abandoned;       /* the watchdog has answered it */
	atomic_bool interrupted;     /* a lock wait should end */
	int64_t looked_at_ns;        /* by the watchdog, at its caller */
};

/* Prepares RQ for the message that this worker has just received. */
void request_init(struct request *rq, enum op op);
void request_serve(struct request *rq, const struct request_steps *steps);

/* Makes this thread's backing calls run with these credentials. */
int request_act_as(struct request *rq, const struct creds *creds);

/*
 * Has the kernel write out, and drop, what it caches of a node, and waits for that. A LENGTH of 0
 * is all from OFFSET on, and a negative OFFSET only the attributes.
 */
void request_drop_pages(struct request *rq, uint64_t node, off_t offset, off_t length);

static inline void request_write_back(struct request *rq, uint64_t node, off_t offset)
{
	request_drop_pages(rq, node, offset, 0);
}

/* False in the one thread that stands in when no worker can start: it would wait for itself. */
bool request_may_await_writeback(const struct request *rq);

/* Makes the kernel's size of a regular file at least SIZE. May wait for the lock of a page. */
void request_raise_size(struct request *rq, uint64_t node, off_t size);

/* Bytes that a program was told are written could not be stored. That fails the run. */
void request_note_lost_write(struct request *rq);

/* For a cached write, which may hold a page, and so wait for itself in request_drop_pages(). */
struct invalidation *request_begin_drop(struct request *rq, uint64_t node, off_t offset,
					off_t length);
bool request_may_hold_all_pages(const struct request *rq);

/* Reads from the kernel's pages of a node, as peek_read(). */
long request_peek(struct request *rq, uint64_t node, void *buffer, size_t size, off_t offset);

/* Its change is on the store. To be said before it waits for writeback, which its fence holds up.
 */
void request_note_landed(struct request *rq);

/* Whether any call of this mount has been given up on, and has not returned. */
bool request_any_abandoned(const struct request *rq);

/*
 * Brackets a wait for a lock that another holds. In between, the deadline is that of such a wait,
 * and a signal breaks the wait once request_should_stop().
 * Fails with -ENOLCK if no thread can be spared for it.
 */
int request_begin_wait(struct request *rq);
void request_end_wait(struct request *rq);

static inline bool request_should_stop(const struct request *rq)
{
	return rq->interrupted || rq->abandoned;
}
