#include "daemon/serve/peek.h"

#include <string.h>

#include "daemon/serve/connection.h"

#define PEEK_UNIQUE (UINT64_C(1) << 61) /* far from the kernel's numbers, and from a nudge's */

/*
 * The bytes come with a header of their own, and the kernel does not check that both fit an entry
 * of the ring transport: it ends in a BUG_ON. An entry holds at least twice this.
 */
#define LONGEST_PEEK (MIB / 2)

struct peek {
	uint64_t unique;
	void *buffer;
	size_t size;
	long result; /* negative until the pages have come */
	LIST_ENTRY(peek) link;
};

void peeks_init(struct peeks *peeks)
{
	*peeks = (struct peeks){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.received = PTHREAD_COND_INITIALIZER,
	};
}

int peek_ask(struct server *server, uint64_t unique, uint64_t node, off_t offset, size_t size)
{
	struct {
		struct fuse_out_header header;
		struct fuse_notify_retrieve_out body;
	} notice = {
		{.len = sizeof(notice), .error = FUSE_NOTIFY_RETRIEVE},
		{.notify_unique = unique, .nodeid = node, .offset = offset, .size = (uint32_t)size},
	};

	if (size > LONGEST_PEEK)
		return -EMSGSIZE;
	return write(server->fd, &notice, sizeof(notice)) < 0 ? -errno : 0;
}

static long read_part(struct server *server, uint64_t node, void *buffer, size_t size, off_t offset)
{
	struct peeks *peeks = &server->peeks;
	struct peek peek = {.buffer = buffer, .size = size, .result = -ETIMEDOUT};

	pthread_mutex_lock(&peeks->lock);
	peek.unique = PEEK_UNIQUE + 2 * peeks->count++; /* an odd one would be an interrupt's */
	LIST_INSERT_HEAD(&peeks->waiting, &peek, link);
	pthread_mutex_unlock(&peeks->lock);

	int r = peek_ask(server, peek.unique, node, offset, size);
	int64_t until_ns = clock_now_ns() + RETURN_NS;

	pthread_mutex_lock(&peeks->lock);
	while (r == 0 && peek.result < 0 &&
	       thread_wait_until(&peeks->received, &peeks->lock, until_ns))
		;
	LIST_REMOVE(&peek, link);
	pthread_mutex_unlock(&peeks->lock);
	return r < 0 ? r : peek.result;
}

long peek_read(struct server *server, uint64_t node, void *buffer, size_t size, off_t offset)
{
	size_t done = 0;

	while (done < size) {
		size_t part = MIN(size - done, LONGEST_PEEK);
		long r = read_part(server, node, (char *)buffer + done, part, offset + (off_t)done);
		if (r < 0)
			return r;
		done += r;
		if ((size_t)r < part)
			break;
	}
	return (long)done;
}

void peek_receive(struct server *server, const struct fuse_in_header *message, const char *end)
{
	size_t size = message->len - sizeof(*message) - sizeof(struct fuse_notify_retrieve_in);
	struct peeks *peeks = &server->peeks;
	struct peek *peek;

	pthread_mutex_lock(&peeks->lock);
	LIST_FOREACH(peek, &peeks->waiting, link) {
		if (peek->unique != message->unique)
			continue;
		peek->result = (long)MIN(size, peek->size);
		memcpy(peek->buffer, end - size, peek->result);
		pthread_cond_broadcast(&peeks->received);
	}
	pthread_mutex_unlock(&peeks->lock);
}
