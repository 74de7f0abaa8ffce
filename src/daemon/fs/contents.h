/*
 * What is being done to the bytes of an open regular file.
 *
 * Requests that overlap take turns (contents.c), so one that hangs cannot overwrite one that began
 * after it. And the kernel's pages are kept from undoing a change that went past them (pages.c).
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "daemon/fs/originals.h"
#include "daemon/fs/ranges.h"
#include "daemon/fs/reread.h"

#define END_OF_ANY_FILE INT64_MAX

struct fs_request;
struct fs;
struct node;

enum access_kind {
	ACCESS_NONE,
	ACCESS_PAGE_READ,    /* the kernel fills its pages */
	ACCESS_WRITEBACK,    /* it stores them */
	ACCESS_CACHED_WRITE, /* it has put these bytes into its pages too */
	ACCESS_CHANGE,       /* it goes past the pages */
	ACCESS_TRUNCATION,   /* likewise, from START on */
};

/* One request's. */
struct access {
	enum access_kind kind;
	off_t start;
	off_t end;
	struct contents *contents; /* a handle's reference, or without one our own */

	/* Under the lock of the contents. */
	bool queued;
	bool landed;         /* its call on the store has returned */
	struct range reread; /* of a cached write, what the kernel may have an older copy of */
	TAILQ_ENTRY(access) link;
};

struct contents {
	struct node *node;
	unsigned references;       /* under the node table's lock, */
	LIST_ENTRY(contents) link; /* as is its place among the files that locks bring up to date */
	atomic_bool listed;
	atomic_uint mappable;   /* handles through which a mapping can store */
	atomic_bool paged;      /* the kernel has had pages of it */
	atomic_bool is_program; /* by its first bytes */
	atomic_uint losses;     /* times that the kernel may have dropped dirty pages unseen */
	atomic_uint failed_writebacks;
	_Atomic uint64_t fills;    /* requests that gave the kernel pages, */
	_Atomic uint64_t dropped;  /* and how many of those came before a lock had them dropped */
	_Atomic int64_t locked_ns; /* when a lock or unlock last concerned its pages; or 0 */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t moved;
	TAILQ_HEAD(, access) queue;
	struct ranges stale; /* changed on the store, and perhaps not in the kernel's pages */
	bool emptied;        /* by O_TRUNC, which the kernel does not order with writeback */
	bool shrunk;         /* by a truncation that the kernel was told had failed */
	struct page_reads reads;
	struct originals originals;
	off_t least_size; /* the kernel's size is sure to be no less */
	unsigned raisers; /* threads that are raising that size: see size.h */
};

/* Both need the node table's lock. Null without memory. */
struct contents *contents_hold(struct node *node);
void contents_put(struct fs *fs, struct node *node);

void access_describe(struct fs_request *req, enum access_kind kind, off_t start, uint64_t size);

/* Waits for the request's turn. -EAGAIN if the one before it has been given up on. */
int access_enter(struct fs_request *req);
void access_land(struct access *access); /* needs the lock of the contents */
void access_leave(struct access *access);
bool access_is_abandoned(const struct access *access);
int64_t access_start_ns(const struct access *access);

/* Whether a request of that kind is at work on one of its pages. Needs the lock of the contents. */
bool access_meets(const struct access *access, enum access_kind kind);

/* The earliest of that kind anywhere in the file, or null. Needs the lock of the contents. */
const struct access *access_first(const struct contents *contents, enum access_kind kind);
