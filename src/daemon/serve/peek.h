/*
 * Looks at the kernel's pages of a file, which takes no page's lock. The kernel sends them as a
 * request of its own, so it is another thread that receives them.
 */
#pragma once

#include <linux/fuse.h>
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/types.h>

struct server;

struct peeks {
	pthread_mutex_t lock;
	pthread_cond_t received;
	LIST_HEAD(, peek) waiting;
	uint64_t count;
};

void peeks_init(struct peeks *peeks);

/*
 * Like pread(). It stops at the kernel's idea of the file's end, and at a page that the kernel
 * lacks. -ETIMEDOUT if nobody receives the pages soon.
 */
long peek_read(struct server *server, uint64_t node, void *buffer, size_t size, off_t offset);

/* Has the kernel send SIZE bytes in a request numbered UNIQUE. Returns 0 or a negative errno. */
int peek_ask(struct server *server, uint64_t unique, uint64_t node, off_t offset, size_t size);

/* For every such request, awaited or not. END is where its last part, the pages' bytes, ends. */
void peek_receive(struct server *server, const struct fuse_in_header *message, const char *end);
