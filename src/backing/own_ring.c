#include "backing/own_ring.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/util.h"

#define SETUP_NO_MMAP (1U << 14)
#define WIDE_ENTRY_SIZE 128
#define RING_HEADER_ROOM 1024

/* The last member of both kinds of offsets, which old headers call reserved. */
static void set_address(void *offsets, size_t size, const void *address)
{
	uint64_t value = (uintptr_t)address;

	memcpy((char *)offsets + size - sizeof(value), &value, sizeof(value));
}

static void describe(struct io_uring *ring, const struct io_uring_params *p, char *queues)
{
	ring->flags = p->flags;
	ring->features = p->features;
	ring->sq.khead = (unsigned *)(queues + p->sq_off.head);
	ring->sq.ktail = (unsigned *)(queues + p->sq_off.tail);
	ring->sq.kflags = (unsigned *)(queues + p->sq_off.flags);
	ring->sq.kdropped = (unsigned *)(queues + p->sq_off.dropped);
	ring->sq.array = (unsigned *)(queues + p->sq_off.array);
	ring->sq.ring_entries = p->sq_entries;
	ring->sq.ring_mask = p->sq_entries - 1;
	ring->cq.khead = (unsigned *)(queues + p->cq_off.head);
	ring->cq.ktail = (unsigned *)(queues + p->cq_off.tail);
	ring->cq.kflags = (unsigned *)(queues + p->cq_off.flags);
	ring->cq.koverflow = (unsigned *)(queues + p->cq_off.overflow);
	ring->cq.cqes = (struct io_uring_cqe *)(queues + p->cq_off.cqes);
	ring->cq.ring_entries = p->cq_entries;
	ring->cq.ring_mask = p->cq_entries - 1;
	for (unsigned i = 0; i < p->sq_entries; i++)
		ring->sq.array[i] = i;
}

int own_ring_open(struct io_uring *ring, unsigned entries, unsigned completions)
{
	size_t entries_size = roundup((size_t)entries * WIDE_ENTRY_SIZE, (size_t)getpagesize());
	size_t size = entries_size + RING_HEADER_ROOM + completions * sizeof(struct io_uring_cqe) +
		      entries * sizeof(unsigned);
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return -errno;

	struct io_uring_params parameters = {
		.flags = SETUP_NO_MMAP | IORING_SETUP_SQE128 | IORING_SETUP_CQSIZE |
			 IORING_SETUP_SUBMIT_ALL | IORING_SETUP_SINGLE_ISSUER |
			 IORING_SETUP_DEFER_TASKRUN,
		.cq_entries = completions,
	};
	set_address(&parameters.sq_off, sizeof(parameters.sq_off), memory);
	set_address(&parameters.cq_off, sizeof(parameters.cq_off), memory + entries_size);
	int fd = (int)or_errno(syscall(SYS_io_uring_setup, entries, &parameters));
	if (fd < 0) {
		munmap(memory, size);
		return fd;
	}

	*ring = (struct io_uring){.ring_fd = fd, .enter_ring_fd = fd};
	ring->sq.sqes = (struct io_uring_sqe *)memory;
	ring->sq.ring_sz = size;
	describe(ring, &parameters, memory + entries_size);
	return 0;
}

void own_ring_close(struct io_uring *ring)
{
	close(ring->ring_fd);
	munmap(ring->sq.sqes, ring->sq.ring_sz);
}
