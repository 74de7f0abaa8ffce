#include "daemon/serve/ring_table.h"

#include <sys/mman.h>

#include "base/proc.h"
#include "daemon/backing/wide_uring.h"
#include "daemon/serve/request.h"
#include "daemon/serve/ring_entry.h"

#define MOST_ENTRIES 131072
#define QUIET_NS (20 * NS_PER_MS)
#define LONGEST_NS (700 * NS_PER_MS)

struct ring_table {
	atomic_uint count;
	struct ring_entry entries[MOST_ENTRIES];
};

struct executor {
	struct io_uring uring;
	int fuse_fd;
};

struct ring_table *ring_table_new(void)
{
	void *memory = mmap(NULL, sizeof(struct ring_table), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

void ring_table_each(struct ring_table *ring_table,
		     void (*visit)(struct ring_entry *entry, void *context), void *context)
{
	for (unsigned i = 0; i < ring_table->count; i++)
		visit(&ring_table->entries[i], context);
}

struct ring_entry *ring_add_entry(struct ring_table *ring_table, unsigned queue)
{
	char *pages = ring_map(NULL, 0);
	if (pages == MAP_FAILED)
		return NULL;

	if (ring_table->count >= MOST_ENTRIES) {
		munmap(pages, ring_entry_size());
		return NULL;
	}

	struct ring_entry *entry = &ring_table->entries[ring_table->count++];
	*entry = (struct ring_entry){
		.address = (struct ring_header *)pages,
		.queue = (uint16_t)queue,
		.parts = {{pages, sizeof(struct ring_header)},
			  {pages + getpagesize(), MAX_TRANSFER}},
	};
	return entry;
}

static void submit(struct executor *executor, struct ring_entry *entry, enum ring_command command)
{
	ring_set_error(entry->address, entry->commit_id, -ENOTCONN);
	ring_prepare(io_uring_get_sqe(&executor->uring), executor->fuse_fd, entry, command);
	io_uring_submit(&executor->uring);
}

/* The kernel reads the answer at the entry's address, in the process that commits it. */
static void claim_address(struct ring_entry *entry, void *context)
{
	(void)context;
	if (entry->taken && ring_map(entry->address, MAP_FIXED_NOREPLACE) == MAP_FAILED)
		entry->taken = false;
}

static void fail_if_taken(struct ring_entry *entry, void *executor)
{
	if (entry->taken)
		submit(executor, entry, RING_COMMIT_AND_FETCH);
}

static void fail_newcomers(struct executor *executor)
{
	struct __kernel_timespec quiet = {.tv_nsec = QUIET_NS};
	int64_t until_ns = clock_now_ns() + LONGEST_NS;
	struct io_uring_cqe *completion;

	while (clock_now_ns() < until_ns &&
	       io_uring_wait_cqe_timeout(&executor->uring, &completion, &quiet) == 0) {
		struct ring_entry *entry = io_uring_cqe_get_data(completion);
		bool filled = completion->res == 0;

		io_uring_cqe_seen(&executor->uring, completion);
		entry->commit_id = entry->address->commit_id;
		if (filled)
			submit(executor, entry, RING_COMMIT_AND_FETCH);
	}
}

void ring_table_fail_requests(struct ring_table *ring_table, int fuse_fd)
{
	struct executor executor = {.fuse_fd = fuse_fd};

	/* First, before anything of ours can land on those addresses. */
	ring_table_each(ring_table, claim_address, NULL);
	if (ring_table->count == 0 || wide_uring_open(&executor.uring, 2, 4096) < 0)
		return;

	ring_table_each(ring_table, fail_if_taken, &executor);
	for (unsigned cpu = 0, cpus = proc_possible_cpus(); cpu < cpus; cpu++) {
		struct ring_entry *entry = ring_add_entry(ring_table, cpu);

		if (entry)
			submit(&executor, entry, RING_REGISTER);
	}
	fail_newcomers(&executor);
	wide_uring_close(&executor.uring);
}
