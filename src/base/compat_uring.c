#include "base/compat_uring.h"

#include "base/util.h"

#ifdef io_uring_queue_init_mem
#define SETUP_NO_MMAP (1U << 14)

/* The last member of both kinds of offsets, which old headers call reserved. */
static void set_address(void *offsets, size_t size, const void *address)
{
	uint64_t value = (uintptr_t)address;

	memcpy((char *)offsets + size - sizeof(value), &value, sizeof(value));
}

static void describe(struct io_uring *uring, const struct io_uring_params *p, char *queues)
{
	uring->flags = p->flags;
	uring->features = p->features;
	uring->sq.khead = (unsigned *)(queues + p->sq_off.head);
	uring->sq.ktail = (unsigned *)(queues + p->sq_off.tail);
	uring->sq.kflags = (unsigned *)(queues + p->sq_off.flags);
	uring->sq.kdropped = (unsigned *)(queues + p->sq_off.dropped);
	uring->sq.array = (unsigned *)(queues + p->sq_off.array);
	uring->sq.ring_entries = p->sq_entries;
	uring->sq.ring_mask = p->sq_entries - 1;
	uring->cq.khead = (unsigned *)(queues + p->cq_off.head);
	uring->cq.ktail = (unsigned *)(queues + p->cq_off.tail);
	uring->cq.kflags = (unsigned *)(queues + p->cq_off.flags);
	uring->cq.koverflow = (unsigned *)(queues + p->cq_off.overflow);
	uring->cq.cqes = (struct io_uring_cqe *)(queues + p->cq_off.cqes);
	uring->cq.ring_entries = p->cq_entries;
	uring->cq.ring_mask = p->cq_entries - 1;
	for (unsigned i = 0; i < p->sq_entries; i++)
		uring->sq.array[i] = i;
}

int compat_uring_init_mem(unsigned entries, struct io_uring *uring, struct io_uring_params *p,
			  void *memory, size_t size)
{
	size_t entry_size = sizeof(struct io_uring_sqe) << !!(p->flags & IORING_SETUP_SQE128);
	char *queues = (char *)memory + roundup(entries * entry_size, (size_t)getpagesize());

	p->flags |= SETUP_NO_MMAP;
	set_address(&p->sq_off, sizeof(p->sq_off), memory);
	set_address(&p->cq_off, sizeof(p->cq_off), queues);
	int fd = (int)or_errno(syscall(SYS_io_uring_setup, entries, p));
	if (fd < 0)
		return fd;

	*uring = (struct io_uring){.ring_fd = fd, .enter_ring_fd = fd, .sq.sqes = memory};
	describe(uring, p, queues);
	return (int)size;
}
#endif
