/* The thread that holds the ring transport's spare entries (ring.h). It never waits on a call. */
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "backing/own_ring.h"
#include "base/units.h"
#include "serve/internal.h"

#define RING_SLOTS 256
#define COMPLETION_SLOTS 4096
#define ALL_SPARES 1024 /* shared out among the queues; one costs address space only */
#define LEAST_SPARES 32
#define RETRY_NS (10 * NS_PER_MS)

STAILQ_HEAD(entry_queue, ring_entry);

struct keeper {
	struct server *server;
	pthread_t thread;
	struct io_uring ring;
	int wake_fd;
	eventfd_t wakes;
	atomic_bool quit;
	bool failed;

	pthread_mutex_t lock; /* taken last */
	struct entry_queue returned;
};

static unsigned spares_per_queue(unsigned queues)
{
	return MAX(ALL_SPARES / queues, LEAST_SPARES);
}

int server_probe_ring(struct error *error)
{
	FILE *parameter = fopen(RING_SWITCH, "re");
	if (!parameter)
		return error_set(
			error, -EOPNOTSUPP,
			"this kernel has no FUSE over io_uring, which needs Linux 6.14 with CONFIG_FUSE_IO_URING");

	bool on = fgetc(parameter) == 'Y';
	fclose(parameter);
	if (!on)
		return error_set(
			error, -EOPNOTSUPP,
			"FUSE over io_uring is switched off: root turns it on with echo 1 > " RING_SWITCH);

	/* The kernel holds back every request until each queue has an entry. */
	struct rlimit space = {RLIM_INFINITY, RLIM_INFINITY};
	size_t needed = (size_t)spares_per_queue(proc_possible_cpus()) * proc_possible_cpus() *
			ring_entry_size();
	getrlimit(RLIMIT_AS, &space);
	if (space.rlim_cur / 4 < needed)
		return error_set(error, -ENOMEM, "it needs an address space of %s (ulimit -v)",
				 units_size(4 * needed).text);

	struct io_uring ring;
	int r = own_ring_open(&ring, RING_SLOTS, COMPLETION_SLOTS);
	if (r == 0) {
		r = backing_try_ring(&ring);
		own_ring_close(&ring);
	}
	return r < 0 ? error_set(error, r, "io_uring is not available here (%s)", strerror(-r)) : 0;
}

static struct io_uring_sqe *next_sqe(struct keeper *keeper)
{
	struct io_uring_sqe *sqe;

	while (!(sqe = io_uring_get_sqe(&keeper->ring)))
		io_uring_submit(&keeper->ring);
	return sqe;
}

static struct seat *seat_of(const struct keeper *keeper, const struct ring_entry *entry)
{
	return &keeper->server->pool.seats[entry->queue];
}

static void offer(struct keeper *keeper, struct ring_entry *entry, enum ring_command command)
{
	ring_prepare(next_sqe(keeper), keeper->server->fd, entry, command);
	seat_of(keeper, entry)->spares++;
}

static void stock(struct keeper *keeper, struct seat *seat)
{
	unsigned wanted = spares_per_queue(keeper->server->pool.seat_count);
	struct ring_entry *entry;

	while (!keeper->failed && seat->spares < wanted && thread_room_is_left() &&
	       (entry = ring_add_entry(keeper->server->setup.ring_table, seat->cpu)))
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
	if (opcode == FUSE_NOTIFY_REPLY)
		answer(keeper, entry, 0);
	else if (worker_spawn(keeper->server, seat_of(keeper, entry), false, entry) < 0)
		reserve_turn_away(&keeper->server->reserve, entry);
}

/* The new spares are registered first, so that the new worker's nudge finds one. */
static void take_completions(struct keeper *keeper)
{
	struct entry_queue filled = STAILQ_HEAD_INITIALIZER(filled);
	struct io_uring_cqe *completion;

	while (io_uring_peek_cqe(&keeper->ring, &completion) == 0) {
		struct ring_entry *entry = io_uring_cqe_get_data(completion);
		int result = completion->res;

		io_uring_cqe_seen(&keeper->ring, completion);
		if (!entry) {
			struct io_uring_sqe *sqe = next_sqe(keeper);

			io_uring_prep_read(sqe, keeper->wake_fd, &keeper->wakes,
					   sizeof(keeper->wakes), 0);
			io_uring_sqe_set_data(sqe, NULL);
			continue;
		}
		seat_of(keeper, entry)->spares--;
		if (result == 0) {
			STAILQ_INSERT_TAIL(&filled, entry, link);
			stock(keeper, seat_of(keeper, entry));
		} else if (result != -ENOTCONN && result != -ECONNABORTED && !keeper->failed) {
			keeper->failed = true;
			log_message(keeper->server->setup.log,
				    "the kernel refused an entry of the ring transport: %s",
				    strerror(-result));
		}
	}
	if (!STAILQ_EMPTY(&filled))
		io_uring_submit(&keeper->ring);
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

	int r = own_ring_open(&keeper->ring, RING_SLOTS, COMPLETION_SLOTS);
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
	for (unsigned cpu = 0; cpu < server->pool.seat_count; cpu++)
		stock(keeper, &server->pool.seats[cpu]);
	io_uring_submit(&keeper->ring);
	server_raise(server, &server->ready);

	while (!keeper->quit) {
		bool retry = commit_returned(keeper);

		if (retry)
			clock_sleep_ns(RETRY_NS);
		if (retry)
			io_uring_submit_and_get_events(&keeper->ring);
		else
			io_uring_submit_and_wait(&keeper->ring, 1);
		take_completions(keeper);
	}
	own_ring_close(&keeper->ring);
	return NULL;
}

int keeper_start(struct server *server)
{
	struct keeper *keeper = calloc(1, sizeof(*keeper));
	if (!keeper)
		return -ENOMEM;

	keeper->server = server;
	keeper->wake_fd = eventfd(0, EFD_CLOEXEC);
	pthread_mutex_init(&keeper->lock, NULL);
	STAILQ_INIT(&keeper->returned);
	server->keeper = keeper;

	int r = keeper->wake_fd < 0 ? -errno
				    : thread_start(&keeper->thread, "flowfs-keeper", keep, keeper);
	if (r < 0) {
		server->keeper = NULL;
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
