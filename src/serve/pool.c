/* How many workers there are, and which of them listen. One always does. */
#include <sched.h>

#include "base/thread.h"
#include "serve/internal.h"

#define IDLE_LIFE_NS (3 * NS_PER_S)

/* Needs the pool's lock. */
static bool add_listener(struct server *server, bool past_limit)
{
	struct pool *pool = &server->pool;
	struct worker *parked = LIST_FIRST(&pool->parked);

	if (parked) {
		LIST_REMOVE(parked, parked_link);
		parked->parked = false;
		pool->listeners++;
		pthread_cond_signal(&parked->unparked);
		return true;
	}

	/* One more than the limit: the last only listens, and refuses. */
	if ((pool->count > server->setup.config->max_workers && !past_limit) ||
	    worker_spawn(server) < 0)
		return false;
	pool->count++;
	pool->listeners++;
	return true;
}

int pool_start(struct server *server)
{
	struct pool *pool = &server->pool;
	cpu_set_t cpus;

	pool->wanted_listeners = 2;
	if (sched_getaffinity(0, sizeof(cpus), &cpus) == 0)
		pool->wanted_listeners = MAX(2, CPU_COUNT(&cpus));

	pthread_mutex_lock(&pool->lock);
	bool started = add_listener(server, false);
	pthread_mutex_unlock(&pool->lock);
	return started ? 0 : -EAGAIN;
}

void pool_join(struct worker *worker)
{
	struct pool *pool = &worker->server->pool;

	pthread_mutex_lock(&pool->lock);
	LIST_INSERT_HEAD(&pool->workers, worker, link);
	pthread_mutex_unlock(&pool->lock);
}

void pool_leave(struct worker *worker)
{
	struct pool *pool = &worker->server->pool;

	pthread_mutex_lock(&pool->lock);
	LIST_REMOVE(worker, link);
	load_merge(&pool->answered, &worker->answered);
	pool->count--;
	pthread_mutex_unlock(&pool->lock);
}

static void ensure_listener(struct worker *worker, bool past_limit)
{
	struct pool *pool = &worker->server->pool;

	pthread_mutex_lock(&pool->lock);
	worker->last_spare = pool->listeners == 0 && !add_listener(worker->server, past_limit);
	pthread_mutex_unlock(&pool->lock);
}

void pool_stop_listening(struct worker *worker)
{
	worker->last_spare = false;
	if (--worker->server->pool.listeners == 0)
		ensure_listener(worker, false);
}

void pool_exceed_limit(struct worker *worker)
{
	if (worker->last_spare)
		ensure_listener(worker, true);
}

/* The kernel wakes listeners in turn, so each one too many only adds a cold cache. */
bool pool_resume_listening(struct worker *worker)
{
	struct server *server = worker->server;
	struct pool *pool = &server->pool;

	/* One that was started past the limit must not stay as an extra. */
	if (pool->count > server->setup.config->max_workers + 1 && pool->listeners > 0)
		return false;
	if (pool->listeners < pool->wanted_listeners) {
		pool->listeners++;
		return true;
	}

	int64_t until_ns = clock_now_ns() + IDLE_LIFE_NS;
	pthread_mutex_lock(&pool->lock);
	if (pool->listeners == 0) {
		pool->listeners++;
	} else {
		worker->parked = true;
		LIST_INSERT_HEAD(&pool->parked, worker, parked_link);
		while (worker->parked && !server->disconnected &&
		       thread_wait_until(&worker->unparked, &pool->lock, until_ns))
			;
		if (worker->parked)
			LIST_REMOVE(worker, parked_link);
	}
	pthread_mutex_unlock(&pool->lock);
	return !worker->parked;
}

void pool_dismiss(struct server *server)
{
	struct worker *worker;

	pthread_mutex_lock(&server->pool.lock);
	LIST_FOREACH(worker, &server->pool.parked, parked_link)
		pthread_cond_signal(&worker->unparked);
	pthread_mutex_unlock(&server->pool.lock);
}
