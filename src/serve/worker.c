/* A worker thread: it takes one request, serves it, and takes the next. */
#include <string.h>
#include <sys/mman.h>

#include "base/thread.h"
#include "serve/internal.h"

#define SHORTAGE_NS NS_PER_S
#define WRITE_HEADERS (sizeof(struct fuse_in_header) + sizeof(struct fuse_write_in))

/* libfuse's callbacks have no argument that could carry it. */
static _Thread_local struct worker *current;

struct worker *worker_current(void)
{
	return current;
}

/* A page that ends with the headers, a page for short arguments, and the largest transfer. */
static size_t memory_size(const struct server *server)
{
	return 2 * server->page_size + MAX_TRANSFER;
}

/* Returns the message's length, or 0 when the connection has ended. */
static size_t receive(struct worker *worker)
{
	struct server *server = worker->server;

	for (;;) {
		ssize_t length =
			read(server->fd, worker->message, MAX_TRANSFER + server->page_size);
		if (length > 0)
			return length;

		/* ENOENT: the request was interrupted before we got it. */
		if (length < 0 && (errno == EINTR || errno == EAGAIN || errno == ENOENT))
			continue;
		if (length < 0 && errno != ENODEV && errno != ECONNABORTED)
			log_message(server->setup.log, "cannot read /dev/fuse: %s",
				    strerror(errno));
		server_raise(server, &server->disconnected);
		return 0;
	}
}

static void serve_device(struct worker *worker)
{
	for (size_t length; (length = receive(worker)) > 0;) {
		worker->received_ns = clock_now_ns();
		worker->served_ns = 0;
		pool_stop_listening(worker);
		admission_dispatch(worker, length);
		if (!pool_resume_listening(worker))
			break;
	}
}

static void drop_buffers(struct worker *worker)
{
	trace_feed_free(worker->feed);
	if (worker->memory != MAP_FAILED)
		munmap(worker->memory, memory_size(worker->server));
	if (worker->view && worker->view != MAP_FAILED)
		munmap(worker->view, ring_entry_size());
}

static void *worker_run(void *argument)
{
	struct worker *worker = argument;
	bool pinned = !worker->duty && worker->seat->allowed && thread_pin(worker->seat->cpu) == 0;

	current = worker;
	worker->thread = pthread_self();
	worker->tid = gettid();
	backing_init(&worker->backing, worker->server->setup.engine,
		     pinned ? (int)worker->seat->cpu : -1);
	pool_join(worker);
	worker->message = (void *)(worker->memory + worker->server->page_size - WRITE_HEADERS);
	worker->scratch = worker->memory + 2 * worker->server->page_size;
	if (worker->duty)
		worker->duty(worker);
	else if (worker->on_ring)
		ring_serve(worker);
	else
		serve_device(worker);

	backing_destroy(&worker->backing);
	drop_buffers(worker);
	pool_leave(worker); /* the server may be gone after this */
	creds_free(&worker->creds);
	free(worker);
	return NULL;
}

/* Takes over the worker, which may be null. */
static int start(struct server *server, struct worker *worker, const char *name)
{
	if (worker) {
		worker->server = server;
		worker->creds = creds_unknown();
		worker->feed = trace_feed_new(server->setup.tracer, false);
		worker->memory = mmap(NULL, memory_size(server), PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		pthread_mutex_init(&worker->lock, NULL);
		pthread_cond_init(&worker->unparked, NULL);

		server->pool.count++;
		if (worker->feed && worker->memory != MAP_FAILED && worker->view != MAP_FAILED &&
		    thread_room_is_left() && thread_start(NULL, name, worker_run, worker) == 0)
			return 0;

		server->pool.count--;
		drop_buffers(worker);
		free(worker);
	}
	server->pool.short_until_ns = clock_now_ns() + SHORTAGE_NS;
	return -EAGAIN;
}

int worker_spawn(struct server *server, struct seat *seat, bool holds_seat,
		 struct ring_entry *entry)
{
	struct worker *worker = calloc(1, sizeof(*worker));

	if (worker) {
		worker->seat = seat;
		worker->holds_seat = holds_seat;
		worker->on_ring = entry != NULL;
		worker->entry = entry;

		/* With an old size of 0, this maps the same pages a second time. */
		if (entry)
			worker->view = mremap(entry->address, 0, ring_entry_size(), MREMAP_MAYMOVE);
	}
	return start(server, worker, "flowfs-worker");
}

int worker_spawn_reserve(struct server *server, const char *name, void (*duty)(struct worker *))
{
	struct worker *worker = calloc(1, sizeof(*worker));

	if (worker) {
		worker->seat = server->pool.seats;
		worker->duty = duty;
		worker->view = ring_map(NULL, 0);
	}
	return start(server, worker, name);
}
