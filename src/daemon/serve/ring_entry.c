#include "daemon/serve/ring_entry.h"

#include <sys/mman.h>

#include "daemon/serve/request.h"

struct ring_argument {
	uint64_t flags;
	uint64_t commit_id;
	uint16_t queue;
	uint8_t padding[6];
};

size_t ring_entry_size(void)
{
	return (size_t)getpagesize() + MAX_TRANSFER;
}

char *ring_payload(struct ring_header *header)
{
	return (char *)header + getpagesize();
}

void *ring_map(void *address, int flags)
{
	return mmap(address, ring_entry_size(), PROT_READ | PROT_WRITE,
		    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

void ring_prepare(struct io_uring_sqe *sqe, int fuse_fd, struct ring_entry *entry,
		  enum ring_command command)
{
	struct ring_argument argument = {.commit_id = entry->commit_id, .queue = entry->queue};

	entry->taken = false;
	memset(sqe, 0, 2 * sizeof(*sqe));
	io_uring_prep_rw(IORING_OP_URING_CMD, sqe, fuse_fd, entry->parts, COUNT_OF(entry->parts),
			 0);
	io_uring_sqe_set_data(sqe, entry);
	sqe->cmd_op = command;
	memcpy((char *)sqe + offsetof(struct io_uring_sqe, addr3), &argument, sizeof(argument));
}

void ring_set_error(struct ring_header *header, uint64_t unique, int error)
{
	header->out = (struct fuse_out_header){sizeof(header->out), error, unique};
	header->payload_size = 0;
}
