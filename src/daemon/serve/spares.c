#include "daemon/serve/spares.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/proc.h"
#include "base/units.h"
#include "daemon/backing/wide_uring.h"
#include "daemon/serve/connection.h"

#define SUBMISSION_SLOTS 256
#define COMPLETION_SLOTS 4096
#define ALL_SPARES 1024 /* shared out among the queues; one costs address space only */
#define LEAST_SPARES 32
#define RETRY_NS (10 * NS_PER_MS)

struct spares {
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
	unsigned counts[]; /* of each queue */
};

static unsigned spares_per_queue(unsigned queues)
{
	return MAX(ALL_SPARES / queues, LEAST_SPARES);
}

int spares_probe(struct error *error)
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

static struct io_uring_sqe *next_sqe(struct spares *spares)
{
	struct io_uring_sqe *sqe;

	while (!(sqe = io_uring_get_sqe(&spares->uring)))
		io_uring_submit(&spares->uring);
	return sqe;
}

static void offer(struct spares *spares, struct ring_entry *entry, enum ring_command command)
{
	ring_prepare(next_sqe(spares), spares->server->fd, entry, command);
	spares->counts[entry->queue]++;
}

/*
 * Many at a time, and so seldom. The kernel takes the newest entry first: were each spare replaced
 * at once, a burst would start a worker for every request, and never reach those that wait.
 */
static void stock(struct spares *spares, unsigned queue)
{
	unsigned wanted = spares_per_queue(spares->queues);
	struct ring_entry *entry;

	if (spares->counts[queue] > wanted - wanted / 4)
		return;
	while (!spares->failed && spares->counts[queue] < wanted && thread_room_is_left() &&
	       (entry = ring_add_entry(spares->server->setup.ring_table, queue)))
		offer(spares, entry, RING_REGISTER);
}

static void answer(struct spares *spares, struct ring_entry *entry, int error)
{
	ring_set_error(entry->address, entry->commit_id, error);
	offer(spares, entry, RING_COMMIT_AND_FETCH);
}

static void hand_out(struct spares *spares, struct ring_entry *entry)
{
	uint32_t opcode = entry->address->in.opcode;

	entry->commit_id = entry->address->commit_id;
	entry->taken = true;
	if (opcode != FUSE_NOTIFY_REPLY) {
		spares->filled(spares->server, entry);
		return;
	}
	peek_receive(spares->server, &entry->address->in,
		     ring_payload(entry->address) + entry->address->payload_size);
	answer(spares, entry, 0);
}

/* The new spares are registered first, so that the new worker's nudge finds one. */
static void take_completions(struct spares *spares)
{
	struct entry_queue filled = STAILQ_HEAD_INITIALIZER(filled);
	struct io_uring_cqe *completion;

	while (io_uring_peek_cqe(&spares->uring, &completion) == 0) {
		struct ring_entry *entry = io_uring_cqe_get_data(completion);
		int result = completion->res;

		io_uring_cqe_seen(&spares->uring, completion);
		if (!entry) {
			struct io_uring_sqe *sqe = next_sqe(spares);

			io_uring_prep_read(sqe, spares->wake_fd, &spares->wakes,
					   sizeof(spares->wakes), 0);
			io_uring_sqe_set_data(sqe, NULL);
			continue;
		}
		spares->counts[entry->queue]--;
		if (result == 0) {
			STAILQ_INSERT_TAIL(&filled, entry, link);
			stock(spares, entry->queue);
		} else if (result != -ENOTCONN && result != -ECONNABORTED && !spares->failed) {
			spares->failed = true;
			log_message(spares->server->setup.log,
				    "the kernel refused an entry of the ring transport: %s",
				    strerror(-result));
		}
	}
	if (!STAILQ_EMPTY(&filled))
		io_uring_submit(&spares->uring);
	for (struct ring_entry *entry; (entry = STAILQ_FIRST(&filled));) {
		STAILQ_REMOVE_HEAD(&filled, link);
		hand_out(spares, entry);
	}
}

void spares_take_back(struct spares *spares, struct ring_entry *entry, int error)
{
	if (!entry)
		return;

	pthread_mutex_lock(&spares->lock);
	entry->error = error;
	STAILQ_INSERT_TAIL(&spares->returned, entry, link);
	pthread_mutex_unlock(&spares->lock);
	eventfd_write(spares->wake_fd, 1);
}

/* Returns whether some are left for another try. */
static bool commit_returned(struct spares *spares)
{
	for (;;) {
		pthread_mutex_lock(&spares->lock);
		struct ring_entry *entry = STAILQ_FIRST(&spares->returned);
		pthread_mutex_unlock(&spares->lock);
		if (!entry || (entry->error && ring_map(entry->address, MAP_FIXED) == MAP_FAILED))
			return entry != NULL;

		pthread_mutex_lock(&spares->lock);
		STAILQ_REMOVE_HEAD(&spares->returned, link);
		pthread_mutex_unlock(&spares->lock);
		if (entry->error)
			answer(spares, entry, entry->error);
		else
			offer(spares, entry, RING_COMMIT_AND_FETCH);
	}
}

static void *keep(void *argument)
{
	struct spares *spares = argument;
	struct server *server = spares->server;

	int r = wide_uring_open(&spares->uring, SUBMISSION_SLOTS, COMPLETION_SLOTS);
	if (r < 0) {
		/* The kernel holds every request back until the queues have entries. */
		log_message(server->setup.log, "cannot start the ring transport: %s", strerror(-r));
		server_raise(server, &server->disconnected);
		return NULL;
	}

	/* This completes at once, and so starts the reading of wake_fd. */
	struct io_uring_sqe *sqe = next_sqe(spares);
	io_uring_prep_nop(sqe);
	io_uring_sqe_set_data(sqe, NULL);
	for (unsigned cpu = 0; cpu < spares->queues; cpu++)
		stock(spares, cpu);
	io_uring_submit(&spares->uring);
	server_raise(server, &server->ready);

	while (!spares->quit) {
		bool retry = commit_returned(spares);

		if (retry)
			clock_sleep_ns(RETRY_NS);
		if (retry)
			io_uring_submit_and_get_events(&spares->uring);
		else
			io_uring_submit_and_wait(&spares->uring, 1);
		take_completions(spares);
	}
	wide_uring_close(&spares->uring);
	return NULL;
}

int spares_start(struct server *server,
		 void (*filled)(struct server *server, struct ring_entry *entry),
		 struct spares *_Atomic *result)
{
	unsigned queues = proc_possible_cpus();
	struct spares *spares = calloc(1, sizeof(*spares) + queues * sizeof(*spares->counts));
	if (!spares)
		return -ENOMEM;

	spares->server = server;
	spares->filled = filled;
	spares->queues = queues;
	spares->wake_fd = eventfd(0, EFD_CLOEXEC);
	pthread_mutex_init(&spares->lock, NULL);
	STAILQ_INIT(&spares->returned);
	*result = spares;

	int r = spares->wake_fd < 0 ? -errno
				    : thread_start(&spares->thread, "flowfs-spares", keep, spares);
	if (r < 0) {
		*result = NULL;
		cleanup_close(&spares->wake_fd);
		free(spares);
	}
	return r;
}

static void unmap(struct ring_entry *entry, void *context)
{
	(void)context;
	munmap(entry->address, ring_entry_size());
}

void spares_stop(struct spares *spares)
{
	if (!spares)
		return;

	spares->quit = true;
	eventfd_write(spares->wake_fd, 1);
	pthread_join(spares->thread, NULL);
	ring_table_each(spares->server->setup.ring_table, unmap, NULL);
	close(spares->wake_fd);
	free(spares);
}
