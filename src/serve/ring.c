#include "serve/ring.h"

#include <string.h>
#include <sys/mman.h>

#include "serve/internal.h"

/* After a request of this length, a worker leaves if so many others wait on its queue. */
#define LONG_REQUEST_NS (10 * NS_PER_MS)
#define ENOUGH_AFTER_LONG 8
#define STALL_NS (250 * NS_PER_MS)
#define ENOUGH_AFTER_STALL 2

#define NUDGE_UNIQUE (UINT64_C(1) << 62) /* far from the kernel's own numbers */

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

void *ring_map(void *address, int flags)
{
	return mmap(address, ring_entry_size(), PROT_READ | PROT_WRITE,
		    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

struct ring_entry *ring_add_entry(struct ring_table *ring_table, unsigned queue)
{
	char *pages = ring_map(NULL, 0);
	if (pages == MAP_FAILED)
		return NULL;

	struct ring_entry *entry = ring_table_add(ring_table);
	if (!entry) {
		munmap(pages, ring_entry_size());
		return NULL;
	}
	*entry = (struct ring_entry){
		.address = (struct ring_header *)pages,
		.queue = (uint16_t)queue,
		.parts = {{pages, sizeof(struct ring_header)},
			  {pages + getpagesize(), MAX_TRANSFER}},
	};
	return entry;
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

static char *payload_of(const struct worker *worker)
{
	return (char *)worker->view + worker->server->page_size;
}

ssize_t ring_answer(struct worker *worker, const struct iovec *parts, int count)
{
	struct ring_header *header = worker->view;
	size_t size =
		((const struct fuse_out_header *)parts[0].iov_base)->len - sizeof(header->out);
	char *at = payload_of(worker) + size;

	/* What a read returns is in place already. Other results move up, and so go last first. */
	while (--count > 0) {
		at -= parts[count].iov_len;
		if (parts[count].iov_len > 0 && parts[count].iov_base != at)
			memmove(at, parts[count].iov_base, parts[count].iov_len);
	}
	memcpy(&header->out, parts[0].iov_base, sizeof(header->out));
	header->payload_size = (uint32_t)size;
	worker->replied = true;
	return header->out.len;
}

/*
 * Joins the request's parts into one message. A write's data stays where it is. Other arguments are
 * copied out, since the answer overwrites them before the record is made.
 */
static size_t assemble(struct worker *worker)
{
	const struct ring_header *header = worker->view;
	size_t headers = header->in.len - header->payload_size;
	bool in_place = header->in.opcode == FUSE_WRITE;
	char *message = in_place ? payload_of(worker) - headers : worker->memory;

	memcpy(message, &header->in, sizeof(header->in));
	memcpy(message + sizeof(header->in), header->argument, headers - sizeof(header->in));
	if (!in_place)
		memcpy(message + headers, payload_of(worker), header->payload_size);
	worker->message = (struct fuse_in_header *)message;
	return header->in.len;
}

static bool is_on_regular_file(uint32_t opcode)
{
	return opcode == FUSE_READ || opcode == FUSE_WRITE || opcode == FUSE_OPEN ||
	       opcode == FUSE_FLUSH || opcode == FUSE_FSYNC || opcode == FUSE_FALLOCATE ||
	       opcode == FUSE_SETLKW;
}

/*
 * A request that found no free entry is fetched only by a commit on its queue; registering more
 * entries does not move it. So that it need not wait for a hung request's commit, each new worker
 * has the kernel send a request that means nothing: the answer to fetching no bytes from the cache
 * of a regular file. Where none is known, the keeper's many spares have to do.
 */
static void nudge_queue(const struct worker *worker)
{
	if (is_on_regular_file(worker->view->in.opcode))
		worker->server->regular_node = worker->view->in.nodeid;

	struct {
		struct fuse_out_header header;
		struct fuse_notify_retrieve_out body;
	} notice = {
		{.len = sizeof(notice), .error = FUSE_NOTIFY_RETRIEVE},
		{.notify_unique = NUDGE_UNIQUE + worker->entry->commit_id,
		 .nodeid = worker->server->regular_node},
	};
	cpu_set_t ours;

	if (notice.body.nodeid == 0)
		return;

	/* It goes to the queue of the CPU that we are on. */
	bool visiting = !worker->seat->allowed && sched_getaffinity(0, sizeof(ours), &ours) == 0 &&
			thread_pin(worker->seat->cpu) == 0;
	if (write(worker->server->fd, &notice, sizeof(notice)) < 0 && errno != ENOENT &&
	    errno != ENODEV)
		log_debug(worker->server->setup.log, "cannot nudge a queue: %s", strerror(errno));
	if (visiting)
		sched_setaffinity(0, sizeof(ours), &ours);
}

static void give_back(struct worker *worker)
{
	size_t used = roundup(worker->view->payload_size, worker->server->page_size);

	madvise(payload_of(worker) + used, MAX_TRANSFER - used, MADV_REMOVE);
	keeper_take_back(worker->server->keeper, worker->entry, 0);
}

/*
 * A slow store or a crowded CPU makes ordinary requests long. Those must not cost a new thread and
 * a megabyte of page faults each.
 */
static bool is_surplus(const struct worker *worker)
{
	unsigned enough = worker->served_ns > STALL_NS ? ENOUGH_AFTER_STALL : ENOUGH_AFTER_LONG;

	/* Another queue may need the thread. */
	if (worker->received_ns < worker->server->pool.short_until_ns)
		return worker->seat->waiting > 0;
	return worker->served_ns > LONG_REQUEST_NS && worker->seat->waiting >= enough;
}

/* Returns whether the entry is still this worker's, and holds the next request. */
static bool commit_and_fetch(struct worker *worker)
{
	struct seat *seat = worker->seat;
	struct io_uring *ring = is_surplus(worker) ? NULL : backing_ring(&worker->backing);

	if (!ring) {
		give_back(worker);
		return false;
	}
	ring_prepare(io_uring_get_sqe(ring), worker->server->fd, worker->entry,
		     RING_COMMIT_AND_FETCH);
	seat->waiting++;
	long r = backing_await(ring);
	seat->waiting--;
	return r == 0;
}

static void serve_one(struct worker *worker)
{
	worker->received_ns = clock_now_ns();
	worker->served_ns = 0;
	worker->replied = false;
	worker->entry->commit_id = worker->view->commit_id;
	worker->entry->taken = true;
	if (worker->view->in.opcode == FUSE_FLUSH)
		worker->server->regular_node = worker->view->in.nodeid;
	if (worker->view->in.opcode != FUSE_NOTIFY_REPLY)
		admission_dispatch(worker, assemble(worker));
}

static void copy_entry(struct ring_header *to, const struct ring_header *from)
{
	memcpy(to, from, (size_t)getpagesize() + from->payload_size);
}

void ring_return_copy(struct worker *worker)
{
	struct ring_entry *entry = worker->entry;

	if (!entry)
		return;
	worker->view->commit_id = entry->commit_id;
	copy_entry(entry->address, worker->view);
	keeper_take_back(worker->server->keeper, entry, 0);
}

void ring_serve_copy(struct worker *worker, struct ring_entry *entry)
{
	copy_entry(worker->view, entry->address);
	worker->entry = entry;
	worker->scratch = payload_of(worker);
	serve_one(worker);
	if (!worker->replied)
		ring_set_error(worker->view, worker->view->in.unique, 0);
	ring_return_copy(worker);
}

void ring_serve(struct worker *worker)
{
	worker->scratch = payload_of(worker);
	nudge_queue(worker);
	do {
		uint64_t unique = worker->view->in.unique;

		serve_one(worker);

		/* The watchdog's last word on this came before the request was settled. */
		if (!worker->entry)
			break;
		if (!worker->replied)
			ring_set_error(worker->view, unique, 0);
	} while (commit_and_fetch(worker));
}
