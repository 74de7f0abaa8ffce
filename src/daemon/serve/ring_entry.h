/* An entry of the ring transport (ring.c): the pages for one request and its answer. */
#pragma once

#include <liburing.h>
#include <linux/fuse.h>
#include <stdbool.h>
#include <sys/queue.h>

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

	/* On its way back to the spares' thread. */
	int error; /* to commit in new pages; 0 if the answer is in place */
	STAILQ_ENTRY(ring_entry) link;
};

enum ring_command {
	RING_REGISTER = 1,
	RING_COMMIT_AND_FETCH = 2,
};

size_t ring_entry_size(void);
char *ring_payload(struct ring_header *header);

/* New pages for an entry: anywhere, or at ADDRESS in the way that FLAGS says. */
void *ring_map(void *address, int flags);

void ring_prepare(struct io_uring_sqe *sqe, int fuse_fd, struct ring_entry *entry,
		  enum ring_command command);
void ring_set_error(struct ring_header *header, uint64_t unique, int error);

STAILQ_HEAD(entry_queue, ring_entry);
