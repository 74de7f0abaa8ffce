#include "daemon/serve/room.h"

#include "base/proc.h"
#include "daemon/serve/connection.h"
#include "daemon/serve/wire.h"

#define SPARE_WORKERS 8
#define CENSUS_INTERVAL_NS (10 * NS_PER_MS)
#define CALLER_POLL_NS (500 * NS_PER_MS)
#define HUNG_WITHOUT_DEADLINE_NS (120 * NS_PER_S)

struct room_waiter {
	TAILQ_ENTRY(room_waiter) link;
	pthread_cond_t changed;
	bool holds_pages;
};

static bool is_hung(struct worker *worker, int64_t age_ns)
{
	pthread_mutex_lock(&worker->lock);
	const struct request *rq = worker->request;
	int64_t allowed_ns = rq ? rq->work.timer.allowed_ns : 0;
	bool hung = rq && rq->work.timer.told_timeout;

	/* The watchdog judges only a call that has a deadline, and a caller to answer. */
	if (!allowed_ns || rq->abandoned)
		hung |= age_ns > (allowed_ns ? allowed_ns : HUNG_WITHOUT_DEADLINE_NS);
	pthread_mutex_unlock(&worker->lock);
	return hung;
}

static bool is_stuck(struct worker *worker)
{
	int64_t entered_ns = worker->entered_ns;

	return entered_ns && (worker->dependent || is_hung(worker, clock_now_ns() - entered_ns));
}

/* Needs the pool's lock. */
static struct census take_census(struct pool *pool, int64_t before_ns)
{
	struct census census = {0};
	int64_t now_ns = clock_now_ns();
	struct worker *worker;

	LIST_FOREACH(worker, &pool->workers, link) {
		int64_t entered_ns = worker->entered_ns;

		if (entered_ns == 0 || entered_ns >= before_ns)
			continue;
		if (is_hung(worker, now_ns - entered_ns))
			census.hung++;
		else if (!worker->dependent)
			census.healthy++;
	}
	return census;
}

struct census room_census(struct server *server, int64_t before_ns)
{
	pthread_mutex_lock(&server->pool.lock);
	struct census census = take_census(&server->pool, before_ns);
	pthread_mutex_unlock(&server->pool.lock);
	return census;
}

unsigned room_count_stuck(struct server *server)
{
	unsigned count = server->pool.lock_waiters;
	struct worker *worker;

	pthread_mutex_lock(&server->pool.lock);
	LIST_FOREACH(worker, &server->pool.workers, link)
		count += worker != server->reserve.worker && is_stuck(worker);
	pthread_mutex_unlock(&server->pool.lock);
	return count;
}

bool room_reserve_is_stuck(struct server *server)
{
	pthread_mutex_lock(&server->pool.lock);
	struct worker *worker = server->reserve.worker;
	bool stuck = !worker || is_stuck(worker);
	pthread_mutex_unlock(&server->pool.lock);
	return stuck;
}

static bool take_room(struct server *server)
{
	unsigned working = server->pool.working;

	while (working < server->setup.config->max_workers)
		if (atomic_compare_exchange_weak(&server->pool.working, &working, working + 1))
			return true;
	return false;
}

/* Needs the pool's lock. */
static void wake_first(struct pool *pool)
{
	if (!TAILQ_EMPTY(&pool->queue))
		pthread_cond_signal(&TAILQ_FIRST(&pool->queue)->changed);
}

bool room_is_worth_waiting(struct worker *worker)
{
	const struct server *server = worker->server;
	pid_t tid = (pid_t)worker->message->pid;
	int64_t now_ns = clock_now_ns();

	if (tid > 0 && now_ns - worker->looked_at_ns >= CALLER_POLL_NS) {
		worker->looked_at_ns = now_ns;
		if (proc_is_killed(tid, false))
			worker->refusal = -EINTR;
	}
	return !worker->refusal && !server->disconnected && !(server->ending & SERVER_REFUSING);
}

/* Needs the pool's lock. Returns whether it has taken room that was free. */
static bool await_turn(struct worker *worker, struct room_waiter *waiter)
{
	struct server *server = worker->server;
	struct pool *pool = &server->pool;

	for (bool worth = true; worth;) {
		bool first = TAILQ_FIRST(&pool->queue) == waiter;
		if (first && take_room(server))
			return true;

		bool awaited = waiter->holds_pages && pool->dependents > 0;
		if ((first || awaited) &&
		    take_census(pool, INT64_MAX).hung >= server->setup.config->max_workers)
			worker->refusal = -EAGAIN;
		if (awaited || worker->refusal)
			break;
		if (thread_wait_until(&waiter->changed, &pool->lock,
				      clock_now_ns() +
					      (first ? CENSUS_INTERVAL_NS : CALLER_POLL_NS)))
			continue;

		pthread_mutex_unlock(&pool->lock);
		worth = room_is_worth_waiting(worker);
		pthread_mutex_lock(&pool->lock);
	}
	return false;
}

static void queue_up(struct worker *worker)
{
	struct pool *pool = &worker->server->pool;
	struct room_waiter waiter = {.changed = PTHREAD_COND_INITIALIZER,
				     .holds_pages = wire_holds_pages(worker->message)};

	pthread_mutex_lock(&pool->lock);
	TAILQ_INSERT_TAIL(&pool->queue, &waiter, link);
	pool->queued++;
	if (!await_turn(worker, &waiter))
		pool->working++;
	TAILQ_REMOVE(&pool->queue, &waiter, link);
	pool->queued--;
	wake_first(pool);
	pthread_mutex_unlock(&pool->lock);
	worker->received_ns = clock_now_ns();
}

void room_enter(struct worker *worker)
{
	if (worker->server->pool.queued > 0 || !take_room(worker->server))
		queue_up(worker);
	atomic_store_explicit(&worker->entered_ns, worker->received_ns, memory_order_relaxed);
}

void room_force(struct worker *worker, int64_t now_ns)
{
	worker->server->pool.working++;
	atomic_store_explicit(&worker->entered_ns, now_ns, memory_order_relaxed);
}

void room_leave(struct worker *worker)
{
	struct pool *pool = &worker->server->pool;

	atomic_store_explicit(&worker->entered_ns, 0, memory_order_relaxed);
	if (worker->dependent) {
		worker->dependent = false;
		pool->dependents--;
	}
	pool->working--;
	if (pool->queued > 0) {
		pthread_mutex_lock(&pool->lock);
		wake_first(pool);
		pthread_mutex_unlock(&pool->lock);
	}
}

void room_note_dependence(struct worker *worker)
{
	struct pool *pool = &worker->server->pool;
	struct room_waiter *waiter;

	if (worker->entered_ns == 0 || atomic_exchange(&worker->dependent, true) ||
	    pool->dependents++ > 0 || pool->queued == 0)
		return;

	pthread_mutex_lock(&pool->lock);
	TAILQ_FOREACH(waiter, &pool->queue, link)
		if (waiter->holds_pages)
			pthread_cond_signal(&waiter->changed);
	pthread_mutex_unlock(&pool->lock);
}

bool room_is_crowded(const struct server *server)
{
	const struct pool *pool = &server->pool;
	unsigned working = pool->working;
	unsigned needed = MAX(working, server->setup.config->max_workers) + pool->lock_waiters;

	return pool->count >= needed + SPARE_WORKERS && pool->dependents == 0;
}
