#include "daemon/backing/wide_uring.h"

#include <sys/mman.h>

#include "base/compat_uring.h"
#include "base/util.h"

#define WIDE_ENTRY_SIZE 128
#define HEADER_ROOM 1024

static size_t memory_size(size_t entries, size_t completions)
{
	size_t page = (size_t)getpagesize();
	size_t queues = HEADER_ROOM + completions * sizeof(struct io_uring_cqe) +
			entries * sizeof(unsigned);

	return roundup(entries * WIDE_ENTRY_SIZE, page) + roundup(queues, page);
}

int wide_uring_open(struct io_uring *uring, unsigned entries, unsigned completions)
{
	struct io_uring_params parameters = {
		.flags = IORING_SETUP_SQE128 | IORING_SETUP_CQSIZE | IORING_SETUP_SUBMIT_ALL |
			 IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN,
		.cq_entries = completions,
	};
	size_t size = memory_size(entries, completions);
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return -errno;

	int r = io_uring_queue_init_mem(entries, uring, &parameters, memory, size);
	if (r < 0)
		munmap(memory, size);
	return MIN(r, 0);
}

void wide_uring_close(struct io_uring *uring)
{
	close(uring->ring_fd);
	munmap(uring->sq.sqes, memory_size(uring->sq.ring_entries, uring->cq.ring_entries));
}
