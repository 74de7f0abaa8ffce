/*
 * The ring transport: FUSE over io_uring. The kernel has a queue for each CPU, and puts a request
 * into one of the entries that we registered there. Committing the answer also offers the entry for
 * the next request, to whichever thread committed it.
 *
 * Spare entries belong to one thread, the keeper, which starts a worker for each that gets a
 * request. The worker goes on serving that entry from the queue's CPU. The kernel prefers the entry
 * that was committed last, so a busy caller keeps meeting the same worker.
 *
 * The kernel knows an entry by its address, and the worker uses a second mapping of its pages. At a
 * deadline the keeper puts new pages under that address and commits the error, so the late call
 * still has its own bytes.
 */
#pragma once

#include <liburing.h>
#include <linux/fuse.h>
#include <stdbool.h>
#include <sys/queue.h>

struct ring_table;
struct server;
struct worker;

/* The start of an entry's first page, as Linux 6.14 defines it. Its payload follows that page. */
struct ring_header {
	union {
		struct fuse_in_header in;
		struct fuse_out_header out;
		char room[128];
	};
	char argument[128]; /* the request's first, which has a fixed size */
	uint64_t flags;
	uint64_t commit_id;
	uint32_t payload_size;
	uint32_t padding;
	uint64_t reserved;
};

struct ring_entry {
	struct ring_header *address;
	uint16_t queue;
	bool taken; /* it holds a request that has not been committed */
	struct iovec parts[2];
	uint64_t commit_id;

	/* On its way back to the keeper. */
	int error; /* to commit in new pages; 0 if the answer is in place */
	STAILQ_ENTRY(ring_entry) link;
};

enum ring_command {
	RING_REGISTER = 1,
	RING_COMMIT_AND_FETCH = 2,
};

size_t ring_entry_size(void);

/* New pages for an entry: anywhere, or at ADDRESS in the way that FLAGS says. */
void *ring_map(void *address, int flags);

/* Null without memory. */
struct ring_entry *ring_add_entry(struct ring_table *ring_table, unsigned queue);

void ring_prepare(struct io_uring_sqe *sqe, int fuse_fd, struct ring_entry *entry,
		  enum ring_command command);
void ring_set_error(struct ring_header *header, uint64_t unique, int error);

/* A worker's life on the ring. It starts with a request in its entry. */
void ring_serve(struct worker *worker);

/* For the reserve, which has pages of its own. Both give the entry back to the keeper. */
void ring_serve_copy(struct worker *worker, struct ring_entry *entry);
void ring_return_copy(struct worker *worker);

/* Puts an answer into the worker's entry, from where ring_serve() commits it. */
ssize_t ring_answer(struct worker *worker, const struct iovec *parts, int count);

/* keeper.c */
struct keeper;

int keeper_start(struct server *server);
void keeper_stop(struct keeper *keeper); /* may be null; once no worker is left */

/* Has the keeper commit the entry, if any, with ERROR if that is not 0. Never waits. */
void keeper_take_back(struct keeper *keeper, struct ring_entry *entry, int error);
