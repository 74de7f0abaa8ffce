/*
 * The ring transport: FUSE over io_uring, without libfuse's, whose fixed threads a hung call would
 * block. The kernel has a queue for each CPU, and puts a request into one of the entries that we
 * registered there. Committing the answer also offers the entry for the next request, to whichever
 * thread committed it.
 *
 * Spare entries belong to one thread (spares.h), which starts a worker for each that gets a
 * request. The worker goes on serving that entry from the queue's CPU. The kernel prefers the entry
 * that was committed last, so a busy caller keeps meeting the same worker.
 *
 * The kernel knows an entry by its address, and the worker uses a second mapping of its pages. At a
 * deadline the spares' thread puts new pages under that address and commits the error, so the late
 * call still has its own bytes.
 *
 * The refuser is a worker that is started with the mount. It takes the entries for which no worker
 * could be started, and refuses their requests or leaves them to the reserve worker.
 */
#include <sys/mman.h>

#include "base/proc.h"
#include "daemon/serve/admission.h"
#include "daemon/serve/connection.h"
#include "daemon/serve/room.h"
#include "daemon/serve/spares.h"
#include "daemon/serve/wire.h"

#define OVER_IO_URING (UINT64_C(1) << 41) /* Linux 6.14 */

/* After a request of this length, a worker may leave if so many others wait on its queue. */
#define LONG_REQUEST_NS (10 * NS_PER_MS)
#define ENOUGH_AFTER_LONG 8
#define STALL_NS (250 * NS_PER_MS)
#define ENOUGH_AFTER_STALL 2

#define NUDGE_UNIQUE (UINT64_C(1) << 62) /* far from the kernel's own numbers */

struct ring_queue {
	_Alignas(CACHE_LINE) unsigned cpu;
	bool allowed; /* the CPU is in the daemon's set */
	atomic_uint workers;
	atomic_uint waiting; /* of those */
};

struct ring_worker {
	struct ring_queue *queue;
	struct ring_entry *first; /* the entry that it was started for */
	struct ring_header *view; /* our mapping of the entry's pages, or the refuser's copy */
	bool replied;
};

struct ring {
	struct spares *_Atomic spares;
	_Atomic uint64_t regular_node; /* one that the kernel probably holds: see nudge_queue() */

	struct ring_worker refuser;
	pthread_mutex_t lock; /* guards the refuser's work, which follows */
	pthread_cond_t changed;
	struct entry_queue unserved;
	bool dismissed;

	struct ring_queue queues[];
};

static struct ring_worker *own(const struct worker *worker)
{
	return worker->own;
}

/* Null once the watchdog or the reserve worker has taken it. */
static struct ring_entry *entry_of(const struct worker *worker)
{
	return worker->ticket;
}

static char *payload_of(const struct worker *worker)
{
	return ring_payload(own(worker)->view);
}

/* Into the entry, from where it is committed later. */
static ssize_t answer(struct worker *worker, const struct iovec *parts, int count)
{
	struct ring_header *header = own(worker)->view;
	size_t size =
		((const struct fuse_out_header *)parts[0].iov_base)->len - sizeof(header->out);
	char *at = payload_of(worker) + size;

	if (!entry_of(worker))
		return (ssize_t)(size + sizeof(header->out));

	/* What a read returns is in place already. Other results move up, and so go last first. */
	while (--count > 0) {
		at -= parts[count].iov_len;
		if (parts[count].iov_len > 0 && parts[count].iov_base != at)
			memmove(at, parts[count].iov_base, parts[count].iov_len);
	}
	memcpy(&header->out, parts[0].iov_base, sizeof(header->out));
	header->payload_size = (uint32_t)size;
	own(worker)->replied = true;
	return header->out.len;
}

/*
 * Joins the request's parts into one message. A write's data stays where it is. Other arguments are
 * copied out, since the answer overwrites them before the record is made.
 */
static size_t assemble(struct worker *worker)
{
	const struct ring_header *header = own(worker)->view;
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
 * of a regular file. Where none is known, the many spares have to do.
 */
static void nudge_queue(const struct worker *worker)
{
	if (is_on_regular_file(own(worker)->view->in.opcode))
		worker->server->ring->regular_node = own(worker)->view->in.nodeid;

	uint64_t node = worker->server->ring->regular_node;
	cpu_set_t ours;

	if (node == 0)
		return;

	/* It goes to the queue of the CPU that we are on. */
	bool visiting = !own(worker)->queue->allowed &&
			sched_getaffinity(0, sizeof(ours), &ours) == 0 &&
			thread_pin(own(worker)->queue->cpu) == 0;
	int r = peek_ask(worker->server, NUDGE_UNIQUE + entry_of(worker)->commit_id, node, 0, 0);
	if (r < 0 && r != -ENOENT && r != -ENODEV)
		log_debug(worker->server->setup.log, "cannot nudge a queue: %s", strerror(-r));
	if (visiting)
		sched_setaffinity(0, sizeof(ours), &ours);
}

static void give_back(struct worker *worker)
{
	size_t used = roundup(own(worker)->view->payload_size, worker->server->page_size);

	madvise(payload_of(worker) + used, MAX_TRANSFER - used, MADV_REMOVE);
	spares_take_back(worker->server->ring->spares, entry_of(worker), 0);
}

/*
 * A slow store or a crowded CPU makes ordinary requests long. Those must not cost a new thread and
 * a megabyte of page faults each. The entries of those that leave get ahead of those that wait, so
 * the last of a crowd stay as well: only they are met again.
 */
static bool is_surplus(const struct worker *worker)
{
	const struct ring_queue *queue = own(worker)->queue;

	/* Another queue may need the thread. */
	if (worker->received_ns < worker->server->pool.short_until_ns)
		return queue->waiting > 0;
	if (worker->served_ns > STALL_NS)
		return queue->waiting >= ENOUGH_AFTER_STALL;
	return worker->served_ns > LONG_REQUEST_NS && queue->waiting >= ENOUGH_AFTER_LONG &&
	       queue->workers > queue->waiting + ENOUGH_AFTER_LONG;
}

/* Returns whether the entry is still this worker's, and holds the next request. */
static bool commit_and_fetch(struct worker *worker)
{
	struct ring_queue *queue = own(worker)->queue;
	struct io_uring *uring = is_surplus(worker) ? NULL : backing_uring(&worker->backing);

	if (!uring) {
		give_back(worker);
		return false;
	}
	ring_prepare(io_uring_get_sqe(uring), worker->server->fd, entry_of(worker),
		     RING_COMMIT_AND_FETCH);
	queue->waiting++;
	long r = backing_await(uring);
	queue->waiting--;
	return r == 0;
}

static void serve_one(struct worker *worker)
{
	uint64_t unique = own(worker)->view->in.unique;

	worker->received_ns = clock_now_ns();
	worker->served_ns = 0;
	own(worker)->replied = false;
	entry_of(worker)->commit_id = own(worker)->view->commit_id;
	entry_of(worker)->taken = true;
	if (own(worker)->view->in.opcode == FUSE_FLUSH)
		worker->server->ring->regular_node = own(worker)->view->in.nodeid;
	if (own(worker)->view->in.opcode == FUSE_NOTIFY_REPLY)
		peek_receive(worker->server, &own(worker)->view->in,
			     payload_of(worker) + own(worker)->view->payload_size);
	else
		admission_dispatch(worker, assemble(worker));

	/* The watchdog's last word on the entry came before the request was settled. */
	if (entry_of(worker) && !own(worker)->replied)
		ring_set_error(own(worker)->view, unique, 0);
}

static void copy_entry(struct ring_header *to, const struct ring_header *from)
{
	memcpy(to, from, (size_t)getpagesize() + from->payload_size);
}

static void free_own(struct ring_worker *state)
{
	if (state && state->view != MAP_FAILED)
		munmap(state->view, ring_entry_size());
	free(state);
}

/* A worker's life. It starts with a request in its entry. */
static void serve(struct worker *worker)
{
	worker->ticket = own(worker)->first;
	worker->scratch = payload_of(worker);
	own(worker)->queue->workers++;
	nudge_queue(worker);
	do
		serve_one(worker);
	while (entry_of(worker) && commit_and_fetch(worker));
	own(worker)->queue->workers--;
	free_own(own(worker));
}

static void find_worker(struct server *server, struct ring_entry *entry)
{
	struct ring *ring = server->ring;
	struct ring_queue *queue = &ring->queues[entry->queue];
	struct ring_worker *state = malloc(sizeof(*state));
	struct worker_setup setup = {"flowfs-worker", &ring_transport, state, serve,
				     queue->allowed ? (int)queue->cpu : -1};

	/* With an old size of 0, this maps the same pages a second time. */
	if (state)
		*state = (struct ring_worker){
			.queue = queue,
			.first = entry,
			.view = mremap(entry->address, 0, ring_entry_size(), MREMAP_MAYMOVE),
		};
	if (worker_spawn(server, state && state->view != MAP_FAILED ? &setup : NULL) == 0)
		return;

	free_own(state);
	pthread_mutex_lock(&ring->lock);
	STAILQ_INSERT_TAIL(&ring->unserved, entry, link);
	pthread_cond_signal(&ring->changed);
	pthread_mutex_unlock(&ring->lock);
}

static void serve_copy(struct worker *refuser, struct ring_entry *entry)
{
	copy_entry(own(refuser)->view, entry->address);
	refuser->ticket = entry;
	refuser->last = true;
	serve_one(refuser);
	if (entry_of(refuser)) {
		copy_entry(entry->address, own(refuser)->view);
		spares_take_back(refuser->server->ring->spares, entry, 0);
	}
}

static void refuse_entries(struct worker *refuser)
{
	struct ring *ring = refuser->server->ring;

	refuser->scratch = payload_of(refuser);
	pthread_mutex_lock(&ring->lock);
	while (!ring->dismissed) {
		struct ring_entry *entry = STAILQ_FIRST(&ring->unserved);
		if (!entry) {
			pthread_cond_wait(&ring->changed, &ring->lock);
			continue;
		}
		STAILQ_REMOVE_HEAD(&ring->unserved, link);
		pthread_mutex_unlock(&ring->lock);
		serve_copy(refuser, entry);
		pthread_mutex_lock(&ring->lock);
	}
	pthread_mutex_unlock(&ring->lock);
}

/* The reserve worker works on a copy of the message, and touches the entry only to answer. */
static void serve_deferred(struct worker *worker, size_t length)
{
	struct ring_worker state = {.view = entry_of(worker)->address};

	worker->own = &state;
	wire_dispatch(worker, length);
	worker->own = NULL;
	spares_take_back(worker->server->ring->spares, entry_of(worker), 0);
}

static void fail(struct worker *worker, int error)
{
	spares_take_back(worker->server->ring->spares, entry_of(worker), error);
	worker->ticket = NULL;
}

int ring_probe(struct error *error)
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

	return spares_probe(error);
}

static int start(struct server *server)
{
	if (!server->setup.ring_table)
		return 0;

	unsigned cpus = proc_possible_cpus();
	struct ring *ring = aligned_alloc(CACHE_LINE, sizeof(*ring) + cpus * sizeof(*ring->queues));
	cpu_set_t allowed = {0};

	if (!ring)
		return -ENOMEM;
	*ring = (struct ring){
		.refuser.view = ring_map(NULL, 0),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
		.unserved = STAILQ_HEAD_INITIALIZER(ring->unserved),
	};
	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (unsigned cpu = 0; cpu < cpus; cpu++)
		ring->queues[cpu] =
			(struct ring_queue){.cpu = cpu, .allowed = CPU_ISSET(cpu, &allowed)};
	server->ring = ring;
	server->transport_flags |= OVER_IO_URING;

	struct worker_setup refuser = {"flowfs-refuser", &ring_transport, &ring->refuser,
				       refuse_entries, -1};
	return worker_spawn(server, ring->refuser.view != MAP_FAILED ? &refuser : NULL);
}

static bool greeted(struct server *server)
{
	if (!server->ring)
		return false;
	if (!(server->offered_flags & OVER_IO_URING)) {
		log_message(server->setup.log,
			    "the kernel did not offer the ring transport: using /dev/fuse");
		return false;
	}
	if (spares_start(server, find_worker, &server->ring->spares) < 0)
		server_raise(server, &server->disconnected);
	return true;
}

static void dismiss(struct server *server)
{
	struct ring *ring = server->ring;

	if (!ring || !server->disconnected)
		return;
	pthread_mutex_lock(&ring->lock);
	ring->dismissed = true;
	pthread_cond_signal(&ring->changed);
	pthread_mutex_unlock(&ring->lock);
}

static void stop(struct server *server)
{
	struct ring *ring = server->ring;

	if (!ring)
		return;
	spares_stop(ring->spares);
	if (ring->refuser.view != MAP_FAILED)
		munmap(ring->refuser.view, ring_entry_size());
	free(ring);
}

const struct transport_ops ring_transport = {
	.start = start,
	.dismiss = dismiss,
	.stop = stop,
	.greeted = greeted,
	.answer = answer,
	.fail = fail,
	.serve_deferred = serve_deferred,
	.expect_wait = room_note_dependence,
};
