#include "daemon/serve/worker.h"

#include <sys/mman.h>

#include "daemon/serve/connection.h"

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

static void pool_join(struct worker *worker)
{
	struct pool *pool = &worker->server->pool;

	pthread_mutex_lock(&pool->lock);
	LIST_INSERT_HEAD(&pool->workers, worker, link);
	pthread_mutex_unlock(&pool->lock);
}

static void pool_leave(struct worker *worker)
{
	struct pool *pool = &worker->server->pool;

	pthread_mutex_lock(&pool->lock);
	LIST_REMOVE(worker, link);
	tally_merge(&pool->answered, &worker->answered);
	pool->count--;
	pthread_mutex_unlock(&pool->lock);
}

static void drop_buffers(struct worker *worker)
{
	trace_feed_free(worker->feed);
	if (worker->memory != MAP_FAILED)
		munmap(worker->memory, memory_size(worker->server));
}

static void *worker_run(void *argument)
{
	struct worker *worker = argument;
	bool pinned = worker->cpu >= 0 && thread_pin(worker->cpu) == 0;

	current = worker;
	worker->thread = pthread_self();
	worker->tid = gettid();
	backing_init(&worker->backing, worker->server->setup.engine, pinned ? worker->cpu : -1);
	pool_join(worker);
	worker->message = (void *)(worker->memory + worker->server->page_size - WRITE_HEADERS);
	worker->scratch = worker->memory + 2 * worker->server->page_size;
	worker->run(worker);

	backing_destroy(&worker->backing);
	drop_buffers(worker);
	pool_leave(worker); /* the server may be gone after this */
	creds_free(&worker->creds);
	free(worker);
	return NULL;
}

int worker_spawn(struct server *server, const struct worker_setup *setup)
{
	struct worker *worker = setup ? calloc(1, sizeof(*worker)) : NULL;

	if (worker) {
		worker->server = server;
		worker->transport = setup->transport;
		worker->own = setup->own;
		worker->run = setup->run;
		worker->cpu = setup->cpu;
		worker->creds = creds_unknown();
		worker->feed = trace_feed_new(server->setup.tracer, false);
		worker->memory = mmap(NULL, memory_size(server), PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		pthread_mutex_init(&worker->lock, NULL);

		server->pool.count++;
		if (worker->feed && worker->memory != MAP_FAILED && thread_room_is_left() &&
		    thread_start(NULL, setup->name, worker_run, worker) == 0)
			return 0;

		server->pool.count--;
		drop_buffers(worker);
		free(worker);
	}
	server->pool.short_until_ns = clock_now_ns() + SHORTAGE_NS;
	return -EAGAIN;
}
