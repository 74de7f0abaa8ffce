/*
 * Which workers listen on /dev/fuse, and where they run.
 *
 * A wake-up across CPUs costs more than serving a small request, and the kernel wakes listeners in
 * turn. So each CPU with a busy caller has a seat, held by one worker that is pinned there, and no
 * more listen than there are such callers. A spare is woken only if requests may overlap beyond
 * that. Should a request hang when nobody listens, the watchdog brings one.
 *
 * That must not depend on starting a thread then, so some worker is always listening or parked. The
 * last one takes on a request only if it can start a successor.
 */
#include <sys/resource.h>

#include "base/thread.h"
#include "serve/internal.h"

#define IDLE_LIFE_NS (3 * NS_PER_S)
#define SEAT_KEPT_NS (3 * NS_PER_MS) /* after its CPU's last request */
#define LONG_REQUEST_NS (2 * NS_PER_MS)
#define EAGER_NS (20 * NS_PER_MS)
#define RETURN_NS (100 * NS_PER_MS) /* by when a worker is back from a healthy request */
#define RELAXED memory_order_relaxed

/* These three need the pool's lock. */
static bool unpark(struct pool *pool, struct seat *seat, bool to_hold)
{
	struct worker *worker = LIST_FIRST(&seat->parked);
	if (!worker)
		return false;

	LIST_REMOVE(worker, parked_link);
	pool->parked--;
	worker->parked = false;
	worker->holds_seat = to_hold;
	pthread_cond_signal(&worker->unparked);
	return true;
}

static bool unpark_any(struct pool *pool)
{
	for (unsigned cpu = 0; cpu < pool->seat_count; cpu++)
		if (unpark(pool, &pool->seats[cpu], false))
			return true;
	return false;
}

static bool add_listener(struct server *server, struct seat *seat, bool to_hold)
{
	struct pool *pool = &server->pool;

	if (!unpark(pool, seat, to_hold) && worker_spawn(server, seat, to_hold, NULL) < 0 &&
	    (to_hold || !unpark_any(pool)))
		return false;
	pool->listeners++;
	if (to_hold) {
		seat->held = true;
		pool->held_seats++;
	}
	return true;
}

int pool_init(struct pool *pool)
{
	cpu_set_t allowed;

	pthread_mutex_init(&pool->lock, NULL);
	pool->taken_ns = INT64_MAX; /* so that the watchdog leaves the first listener to us */
	pool->seat_count = proc_possible_cpus();
	pool->seats = aligned_alloc(CACHE_LINE, pool->seat_count * sizeof(*pool->seats));
	if (!pool->seats)
		return -ENOMEM;

	CPU_ZERO(&allowed);
	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (unsigned cpu = 0; cpu < pool->seat_count; cpu++)
		pool->seats[cpu] = (struct seat){.cpu = cpu, .allowed = CPU_ISSET(cpu, &allowed)};
	return 0;
}

int pool_start(struct server *server)
{
	struct pool *pool = &server->pool;

	reserve_init(&server->reserve);
	bool started = reserve_start(server) == 0;

	pthread_mutex_lock(&pool->lock);
	started =
		started &&
		add_listener(server, &pool->seats[MAX(sched_getcpu(), 0) % pool->seat_count], true);
	pthread_mutex_unlock(&pool->lock);
	if (started)
		return 0;

	/* The server is freed next. */
	reserve_dismiss(&server->reserve);
	for (bool gone = false; !gone; clock_sleep_ns(NS_PER_MS)) {
		pthread_mutex_lock(&pool->lock);
		gone = pool->count == 0;
		pthread_mutex_unlock(&pool->lock);
	}
	return -EAGAIN;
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

/* If none can be started, one that took a request just now may yet return. */
static bool find_successor(struct worker *worker, int64_t until_ns)
{
	struct pool *pool = &worker->server->pool;

	for (;; clock_sleep_ns(NS_PER_MS)) {
		pthread_mutex_lock(&pool->lock);
		bool found = pool->listeners > 0 || pool->parked > 0 ||
			     add_listener(worker->server, worker->seat, false);
		pthread_mutex_unlock(&pool->lock);
		if (found || clock_now_ns() > until_ns)
			return found;
	}
}

void pool_stop_listening(struct worker *worker)
{
	struct server *server = worker->server;
	struct pool *pool = &server->pool;
	int64_t before_ns =
		MIN(atomic_load_explicit(&pool->taken_ns, RELAXED), worker->received_ns);

	atomic_store_explicit(&pool->taken_ns, worker->received_ns, RELAXED);
	worker->last = --pool->listeners == 0 && pool->parked == 0 &&
		       !find_successor(worker, before_ns + RETURN_NS);

	/* Refusals must not prolong the wait for a successor. */
	if (worker->last)
		atomic_store_explicit(&pool->taken_ns, before_ns, RELAXED);
	if (server->watchdog.asleep)
		watchdog_rouse(&server->watchdog);
}

static void ensure_listener(struct server *server, struct seat *seat)
{
	struct pool *pool = &server->pool;

	if (pool->listeners > 0)
		return;
	pthread_mutex_lock(&pool->lock);
	if (pool->listeners == 0 && !server->disconnected)
		add_listener(server, seat, false);
	pthread_mutex_unlock(&pool->lock);
}

void pool_expect_wait(struct worker *worker)
{
	struct pool *pool = &worker->server->pool;

	if (worker->on_ring)
		return;
	atomic_store_explicit(&pool->eager_until_ns, clock_now_ns() + EAGER_NS, RELAXED);
	ensure_listener(worker->server, worker->seat);
}

static bool is_active(const struct seat *seat, int64_t now_ns)
{
	return now_ns - atomic_load_explicit(&seat->active_ns, RELAXED) < SEAT_KEPT_NS;
}

/* For a caller that may run anywhere: the seat that it has, or a free one, or any. */
static struct seat *seat_for_roamer(struct pool *pool, struct seat *own, pid_t tid, int64_t now_ns)
{
	struct seat *free_seat = NULL;
	struct seat *any = own;

	for (unsigned i = 0, allowed = 0; i < pool->seat_count; i++) {
		struct seat *seat = &pool->seats[(own->cpu + i) % pool->seat_count];

		if (!seat->allowed)
			continue;
		if (atomic_load_explicit(&seat->tid, RELAXED) == tid)
			return seat;
		if (!free_seat && !is_active(seat, now_ns))
			free_seat = seat;
		if (hash_mix(now_ns, i) % ++allowed == 0)
			any = seat;
	}
	return free_seat ? free_seat : any;
}

/* Returns whether another thread has just used the seat too. */
static bool occupy(struct server *server, struct seat *seat, pid_t tid, int64_t now_ns)
{
	bool shared = atomic_load_explicit(&seat->tid, RELAXED) != tid && is_active(seat, now_ns);

	atomic_store_explicit(&seat->tid, tid, RELAXED);
	atomic_store_explicit(&seat->active_ns, now_ns, RELAXED);
	if (!seat->held) {
		pthread_mutex_lock(&server->pool.lock);
		if (!seat->held)
			add_listener(server, seat, true);
		pthread_mutex_unlock(&server->pool.lock);
	}
	return shared;
}

/* Never 0. */
static long count_sleeps(void)
{
	struct rusage usage = {0};

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nvcsw + 1;
}

void pool_place(struct worker *worker, const struct caller *caller, bool overlaps)
{
	struct pool *pool = &worker->server->pool;
	struct seat *seat = worker->seat;
	int64_t now_ns = worker->received_ns;

	if (worker->on_ring || worker->duty || worker->last)
		return;
	if (caller) {
		bool bound = (unsigned)caller->cpu < pool->seat_count &&
			     pool->seats[caller->cpu].allowed;

		seat = bound ? &pool->seats[caller->cpu]
			     : seat_for_roamer(pool, seat, caller->tid, now_ns);
		worker->served_neighbour = bound && seat == worker->seat;
		if (occupy(worker->server, seat, caller->tid, now_ns))
			worker->sleeps_before = count_sleeps();
	}
	if (overlaps)
		atomic_store_explicit(&pool->eager_until_ns, now_ns + EAGER_NS, RELAXED);
	if (now_ns < atomic_load_explicit(&pool->eager_until_ns, RELAXED))
		ensure_listener(worker->server, seat);
}

bool pool_watch(struct server *server, int64_t now_ns)
{
	struct pool *pool = &server->pool;

	if (pool->listeners > 0 || server->disconnected)
		return false;
	if (now_ns - atomic_load_explicit(&pool->taken_ns, RELAXED) > LONG_REQUEST_NS) {
		atomic_store_explicit(&pool->eager_until_ns, now_ns + EAGER_NS, RELAXED);
		ensure_listener(server, seat_for_roamer(pool, pool->seats, -1, now_ns));
	}
	return true;
}

/* Returns false if nobody has wanted it for a long time. Needs the pool's lock. */
static bool park(struct worker *worker)
{
	struct server *server = worker->server;
	struct pool *pool = &server->pool;
	int64_t until_ns = clock_now_ns() + IDLE_LIFE_NS;

	/* Near a limit, the job or an unmount may need the thread. */
	if (pool->parked > 0 && worker->received_ns < pool->short_until_ns)
		return false;

	worker->parked = true;
	pool->parked++;
	LIST_INSERT_HEAD(&worker->seat->parked, worker, parked_link);
	while (worker->parked && !server->disconnected) {
		if (thread_wait_until(&worker->unparked, &pool->lock, until_ns))
			continue;
		if (pool->parked > 1)
			break;
		until_ns = clock_now_ns() + IDLE_LIFE_NS;
	}
	if (worker->parked) {
		LIST_REMOVE(worker, parked_link);
		pool->parked--;
	}
	return !worker->parked;
}

bool pool_resume_listening(struct worker *worker)
{
	struct pool *pool = &worker->server->pool;
	struct seat *seat = worker->seat;
	bool eager = worker->received_ns < atomic_load_explicit(&pool->eager_until_ns, RELAXED);

	/*
	 * With several seats, the first to wait in read() would get the next request from any CPU.
	 * Letting our own caller run first makes it likely that its request is what we find there.
	 */
	if (worker->served_neighbour && pool->held_seats > 1 && !eager)
		sched_yield();
	worker->served_neighbour = false;

	/* Callers that share a CPU gain from more workers only if their calls sleep. */
	bool slept = worker->sleeps_before ? count_sleeps() != worker->sleeps_before
					   : worker->served_ns > LONG_REQUEST_NS;
	worker->sleeps_before = 0;
	if (slept)
		atomic_store_explicit(&pool->eager_until_ns, clock_now_ns() + EAGER_NS, RELAXED);
	if (worker->holds_seat ? is_active(seat, worker->received_ns) || pool->held_seats == 1
			       : eager && pool->listeners < pool->held_seats + 1) {
		pool->listeners++;
		return true;
	}

	pthread_mutex_lock(&pool->lock);
	if (worker->holds_seat) {
		worker->holds_seat = false;
		seat->held = false;
		pool->held_seats--;
	}

	/* A holder that is in a short request will be back before it matters. */
	bool needed = pool->listeners == 0 && (eager || worker->last || pool->held_seats == 0);
	pool->listeners += needed;
	bool stays = needed || park(worker);
	pthread_mutex_unlock(&pool->lock);
	return stays;
}

void pool_dismiss(struct server *server)
{
	struct worker *worker;

	if (server->disconnected)
		reserve_dismiss(&server->reserve);
	pthread_mutex_lock(&server->pool.lock);
	LIST_FOREACH(worker, &server->pool.workers, link)
		pthread_cond_signal(&worker->unparked);
	pthread_mutex_unlock(&server->pool.lock);
}
