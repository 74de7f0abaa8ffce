#include "serve/keeper.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "backing/wide_uring.h"
#include "base/proc.h"
#include "base/units.h"
#include "serve/connection.h"

#define SUBMISSION_SLOTS 256
#define COMPLETION_SLOTS 4096
#define ALL_SPARES 1024 /* shared out among the queues; one costs address space only */
#define LEAST_SPARES 32
#define RETRY_NS (10 * NS_PER_MS)

struct keeper {
	struct server *server;
	void (*filled)(struct server *server, struct ring_entry *entry);
	pthread_t thread;
	struct io_uring uring;
	int wake_fd;
	eventfd_t wakes;
	atomic_bool quit;
	bool failed;

	pthread_mutex_t lock;
	struct entry_queue returned;

	unsigned queues;
	unsigned spares[]; /* of each queue */
};

static unsigned spares_per_queue(unsigned queues)
{
	return MAX(ALL_SPARES / queues, LEAST_SPARES);
}

int keeper_probe(struct error *error)
{
	/* The kernel holds back every request until each queue has an entry. */
	struct rlimit space = {RLIM_INFINITY, RLIM_INFINITY};
	size_t needed = (size_t)spares_per_queue(proc_possible_cpus()) * proc_possible_cpus() *
			ring_entry_size();
	getrlimit(RLIMIT_AS, &space);
	if (space.rlim_cur / 4 < needed)
		return error_set(error, -ENOMEM, "it needs an address space of %s (ulimit -v)",
				 units_size(4 * needed).text);

	struct io_uring uring;
	int r = wide_uring_open(&uring, SUBMISSION_SLOTS, COMPLETION_SLOTS);
	if (r == 0) {
		r = backing_try_uring(&uring);
		wide_uring_close(&uring);
	}
	return r < 0 ? error_set(error, r, "io_uring is not available here (%s)", strerror(-r)) : 0;
}

static struct io_uring_sqe *next_sqe(struct keeper *keeper)
{
	struct io_uring_sqe *sqe;

	while (!(sqe = io_uring_get_sqe(&keeper->uring)))
		io_uring_submit(&keeper->uring);
	return sqe;
}

static void offer(struct keeper *keeper, struct ring_entry *entry, enum ring_command command)
{
	ring_prepare(next_sqe(keeper), keeper->server->fd, entry, command);
	keeper->spares[entry->queue]++;
}

static void stock(struct keeper *keeper, unsigned queue)
{
	unsigned wanted = spares_per_queue(keeper->queues);
	struct ring_entry *entry;

	while (!keeper->failed && keeper->spares[queue] < wanted && thread_room_is_left() &&
	       (entry = ring_add_entry(keeper->server->setup.ring_table, queue)))
		offer(keeper, entry, RING_REGISTER);
}

static void answer(struct keeper *keeper, struct ring_entry *entry, int error)
{
	ring_set_error(entry->address, entry->commit_id, error);
	offer(keeper, entry, RING_COMMIT_AND_FETCH);
}

static void hand_out(struct keeper *keeper, struct ring_entry *entry)
{
	uint32_t opcode = entry->address->in.opcode;

	entry->commit_id = entry->address->commit_id;
	entry->taken = true;
	if (opcode != FUSE_NOTIFY_REPLY) {
		keeper->filled(keeper->server, entry);
		return;
	}
	peek_receive(keeper->server, &entry->address->in,
		     ring_payload(entry->address) + entry->address->payload_size);
	answer(keeper, entry, 0);
}

/* The new spares are registered first, so that the new worker's nudge finds one. */
static void take_completions(struct keeper *keeper)
{
	struct entry_queue filled = STAILQ_HEAD_INITIALIZER(filled);
	struct io_uring_cqe *completion;

	while (io_uring_peek_cqe(&keeper->uring, &completion) == 0) {
		struct ring_entry *entry = io_uring_cqe_get_data(completion);
		int result = completion->res;

		io_uring_cqe_seen(&keeper->uring, completion);
		if (!entry) {
			struct io_uring_sqe *sqe = next_sqe(keeper);

			io_uring_prep_read(sqe, keeper->wake_fd, &keeper->wakes,
					   sizeof(keeper->wakes), 0);
			io_uring_sqe_set_data(sqe, NULL);
			continue;
		}
		keeper->spares[entry->queue]--;
		if (result == 0) {
			STAILQ_INSERT_TAIL(&filled, entry, link);
			stock(keeper, entry->queue);
		} else if (result != -ENOTCONN && result != -ECONNABORTED && !keeper->failed) {
			keeper->failed = true;
			log_message(keeper->server->setup.log,
				    "the kernel refused an entry of the ring transport: %s",
				    strerror(-result));
		}
	}
	if (!STAILQ_EMPTY(&filled))
		io_uring_submit(&keeper->uring);
	for (struct ring_entry *entry; (entry = STAILQ_FIRST(&filled));) {
		STAILQ_REMOVE_HEAD(&filled, link);
		hand_out(keeper, entry);
	}
}

void keeper_take_back(struct keeper *keeper, struct ring_entry *entry, int error)
{
	if (!entry)
		return;

	pthread_mutex_lock(&keeper->lock);
	entry->error = error;
	STAILQ_INSERT_TAIL(&keeper->returned, entry, link);
	pthread_mutex_unlock(&keeper->lock);
	eventfd_write(keeper->wake_fd, 1);
}

/* Returns whether some are left for another try. */
static bool commit_returned(struct keeper *keeper)
{
	for (;;) {
		pthread_mutex_lock(&keeper->lock);
		struct ring_entry *entry = STAILQ_FIRST(&keeper->returned);
		pthread_mutex_unlock(&keeper->lock);
		if (!entry || (entry->error && ring_map(entry->address, MAP_FIXED) == MAP_FAILED))
			return entry != NULL;

		pthread_mutex_lock(&keeper->lock);
		STAILQ_REMOVE_HEAD(&keeper->returned, link);
		pthread_mutex_unlock(&keeper->lock);
		if (entry->error)
			answer(keeper, entry, entry->error);
		else
			offer(keeper, entry, RING_COMMIT_AND_FETCH);
	}
}

static void *keep(void *argument)
{
	struct keeper *keeper = argument;
	struct server *server = keeper->server;

	int r = wide_uring_open(&keeper->uring, SUBMISSION_SLOTS, COMPLETION_SLOTS);
	if (r < 0) {
		/* The kernel holds every request back until the queues have entries. */
		log_message(server->setup.log, "cannot start the ring transport: %s", strerror(-r));
		server_raise(server, &server->disconnected);
		return NULL;
	}

	/* This completes at once, and so starts the reading of wake_fd. */
	struct io_uring_sqe *sqe = next_sqe(keeper);
	io_uring_prep_nop(sqe);
	io_uring_sqe_set_data(sqe, NULL);
	for (unsigned cpu = 0; cpu < keeper->queues; cpu++)
		stock(keeper, cpu);
	io_uring_submit(&keeper->uring);
	server_raise(server, &server->ready);

	while (!keeper->quit) {
		bool retry = commit_returned(keeper);

		if (retry)
			clock_sleep_ns(RETRY_NS);
		if (retry)
			io_uring_submit_and_get_events(&keeper->uring);
		else
			io_uring_submit_and_wait(&keeper->uring, 1);
		take_completions(keeper);
	}
	wide_uring_close(&keeper->uring);
	return NULL;
}

int keeper_start(struct server *server,
		 void (*filled)(struct server *server, struct ring_entry *entry),
		 struct keeper *_Atomic *result)
{
	unsigned queues = proc_possible_cpus();
	struct keeper *keeper = calloc(1, sizeof(*keeper) + queues * sizeof(*keeper->spares));
	if (!keeper)
		return -ENOMEM;

	keeper->server = server;
	keeper->filled = filled;
	keeper->queues = queues;
	keeper->wake_fd = eventfd(0, EFD_CLOEXEC);
	pthread_mutex_init(&keeper->lock, NULL);
	STAILQ_INIT(&keeper->returned);
	*result = keeper;

	int r = keeper->wake_fd < 0 ? -errno
				    : thread_start(&keeper->thread, "flowfs-keeper", keep, keeper);
	if (r < 0) {
		*result = NULL;
		cleanup_close(&keeper->wake_fd);
		free(keeper);
	}
	return r;
}

static void unmap(struct ring_entry *entry, void *context)
{
	(void)context;
	munmap(entry->address, ring_entry_size());
}

void keeper_stop(struct keeper *keeper)
{
	if (!keeper)
		return;

	keeper->quit = true;
	eventfd_write(keeper->wake_fd, 1);
	pthread_join(keeper->thread, NULL);
	ring_table_each(keeper->server->setup.ring_table, unmap, NULL);
	close(keeper->wake_fd);
	free(keeper);
}
