/* A worker thread: it reads one request from /dev/fuse, serves it, and reads the next. */
#include <string.h>
#include <sys/mman.h>

#include "base/thread.h"
#include "serve/internal.h"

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

static void worker_free(struct worker *worker)
{
	if (worker->lane)
		trace_lane_free(worker->lane);
	if (worker->memory != MAP_FAILED)
		munmap(worker->memory, memory_size(worker->server));
	creds_free(&worker->creds);
	free(worker);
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

static void *worker_run(void *argument)
{
	struct worker *worker = argument;

	current = worker;
	worker->thread = pthread_self();
	worker->tid = gettid();
	backing_init(&worker->backing, worker->server->setup.engine);
	pool_join(worker);

	for (size_t length; (length = receive(worker)) > 0;) {
		worker->received_ns = clock_now_ns();
		pool_stop_listening(worker);
		wire_dispatch(worker, length);
		if (!pool_resume_listening(worker))
			break;
	}

	backing_destroy(&worker->backing);
	trace_lane_free(worker->lane);
	munmap(worker->memory, memory_size(worker->server));
	pool_leave(worker); /* the server may be gone after this */
	creds_free(&worker->creds);
	free(worker);
	return NULL;
}

int worker_spawn(struct server *server)
{
	struct worker *worker = calloc(1, sizeof(*worker));
	if (!worker)
		return -ENOMEM;

	worker->server = server;
	worker->creds = creds_unknown();
	worker->lane = trace_lane_new(server->setup.tracer, false);
	worker->memory = mmap(NULL, memory_size(server), PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pthread_mutex_init(&worker->lock, NULL);
	pthread_cond_init(&worker->unparked, NULL);

	int r = -ENOMEM;
	if (worker->lane && worker->memory != MAP_FAILED) {
		worker->message = (void *)(worker->memory + server->page_size - WRITE_HEADERS);
		r = thread_start(NULL, "flowfs-worker", worker_run, worker);
	}
	if (r < 0)
		worker_free(worker);
	return r;
}
