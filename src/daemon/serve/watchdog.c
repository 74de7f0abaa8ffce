/*
 * The watchdog looks at each worker's request, and answers it when its time is up or its caller
 * has been killed. It never waits on anything: not the store, the trace, the log or a worker.
 */
#include "base/proc.h"
#include "daemon/serve/answer.h"
#include "daemon/serve/connection.h"

#define IDLE_AFTER_NS NS_PER_S
#define CALLER_POLL_NS (200 * NS_PER_MS)
#define DYING_POLL_NS (NS_PER_MS / 2)
#define INTERRUPT_LIFE_NS (2 * NS_PER_S)
#define LAST_CHANCE_NS (200 * NS_PER_MS)

void watchdog_rouse(struct watchdog *watchdog)
{
	pthread_mutex_lock(&watchdog->lock);
	watchdog->asleep = false;
	watchdog->roused = true;
	pthread_cond_signal(&watchdog->wake);
	pthread_mutex_unlock(&watchdog->lock);
}

/* Kept for a while, since it may overtake its request on the way to another worker. */
void watchdog_note_interrupt(struct watchdog *watchdog, uint64_t unique)
{
	pthread_mutex_lock(&watchdog->lock);
	watchdog->interrupts[watchdog->interrupt_count++ % INTERRUPT_SLOTS] =
		(struct interrupt){unique, clock_now_ns()};
	pthread_mutex_unlock(&watchdog->lock);
}

static bool was_interrupted(struct watchdog *watchdog, uint64_t unique, int64_t now_ns)
{
	bool found = false;

	pthread_mutex_lock(&watchdog->lock);
	for (size_t back = 1; !found && back <= MIN(watchdog->interrupt_count, INTERRUPT_SLOTS);
	     back++) {
		const struct interrupt *interrupt =
			&watchdog->interrupts[(watchdog->interrupt_count - back) % INTERRUPT_SLOTS];

		if (now_ns - interrupt->at_ns > INTERRUPT_LIFE_NS)
			break;
		found = interrupt->unique == unique;
	}
	pthread_mutex_unlock(&watchdog->lock);
	return found;
}

/*
 * The kernel interrupts a request only once, and not at all if it is asynchronous or comes from a
 * process that is exiting. So we look for ourselves, once the locks are free.
 */
static void suspect_caller(struct watchdog *watchdog, struct request *rq)
{
	int64_t now_ns = watchdog->round.now_ns;
	pid_t tid = (pid_t)rq->header->pid;
	bool dying = watchdog->dying[tid % DYING_SLOTS] == tid;

	/* A dying process closes its files one by one, and each close may hang in turn. */
	int64_t pause_ns = dying && !rq->looked_at_ns ? DYING_POLL_NS : CALLER_POLL_NS;
	if (rq->for_opener || tid == 0 || watchdog->suspect_count == SUSPECT_SLOTS ||
	    now_ns - MAX(rq->looked_at_ns, rq->record.start_ns) < pause_ns)
		return;

	rq->looked_at_ns = now_ns;
	watchdog->suspects[watchdog->suspect_count++] =
		(struct suspect_caller){rq->record.flow, tid, dying};
}

/* Returns whether any suspect is left. */
static bool keep_killed_suspects(struct watchdog *watchdog)
{
	size_t killed = 0;

	for (size_t i = 0; i < watchdog->suspect_count; i++)
		if (proc_is_killed(watchdog->suspects[i].tid, watchdog->suspects[i].dying))
			watchdog->suspects[killed++] = watchdog->suspects[i];
	watchdog->suspect_count = killed;
	return killed > 0;
}

static void abandon(struct watchdog *watchdog, struct request *rq, int error)
{
	answer_abandon(rq->worker, error, watchdog->round.feed, &watchdog->stale);
}

static void release_if_killed(struct watchdog *watchdog, struct request *rq)
{
	for (size_t i = 0; i < watchdog->suspect_count; i++) {
		const struct suspect_caller *suspect = &watchdog->suspects[i];

		if (suspect->flow != rq->record.flow)
			continue;
		watchdog->dying[suspect->tid % DYING_SLOTS] = suspect->tid;
		watchdog->hurry_until_ns = watchdog->round.now_ns + 4 * LONGEST_TICK_NS;
		round_release(&watchdog->round, &rq->work);
		abandon(watchdog, rq, -EINTR);
	}
}

/* Releases keep coming while the mount ends, and one that has just begun is no sign of a hang. */
static bool ends_with_the_mount(const struct request *rq, int64_t now_ns)
{
	if (rq->record.writeback)
		return rq->worker->server->ending & SERVER_FAILING_WRITEBACK;
	if (!rq->essential)
		return rq->worker->server->ending & SERVER_FAILING;
	return (rq->worker->server->ending & SERVER_FAILING_ESSENTIAL) &&
	       now_ns - rq->record.start_ns > LAST_CHANCE_NS;
}

static void examine(struct watchdog *watchdog, struct request *rq)
{
	if (round_examine(&watchdog->round, &rq->work))
		abandon(watchdog, rq, -ETIMEDOUT);
	else if (ends_with_the_mount(rq, watchdog->round.now_ns))
		abandon(watchdog, rq, -ENOTCONN);
	else if (rq->record.wait &&
		 was_interrupted(watchdog, rq->header->unique, watchdog->round.now_ns))
		rq->interrupted = true;
	else
		suspect_caller(watchdog, rq);
}

/* Shows VISIT each unanswered request. Returns whether any needs another round. */
static bool visit_requests(struct server *server,
			   void (*visit)(struct watchdog *watchdog, struct request *rq))
{
	struct worker *worker;
	bool any = false;

	pthread_mutex_lock(&server->pool.lock);
	LIST_FOREACH(worker, &server->pool.workers, link) {
		pthread_mutex_lock(&worker->lock);
		struct request *rq = worker->request;
		if (rq && !rq->abandoned)
			visit(&server->watchdog, rq);

		/* Sent in each round, since one may arrive just before the wait begins. */
		if (rq && rq->record.wait && request_should_stop(rq))
			pthread_kill(worker->thread, SIGNAL_WAKE);
		any |= rq && (!rq->abandoned || rq->record.wait);
		pthread_mutex_unlock(&worker->lock);
	}
	pthread_mutex_unlock(&server->pool.lock);
	invalidation_start(server, &server->watchdog.stale);
	return any;
}

/* Returns whether there is anything to watch. */
static bool hold_round(struct server *server)
{
	struct watchdog *watchdog = &server->watchdog;

	watchdog->in_round = true;
	watchdog->suspect_count = 0;
	round_begin(&watchdog->round);
	bool any = visit_requests(server, examine);
	if (keep_killed_suspects(watchdog))
		visit_requests(server, release_if_killed);
	EACH_TRANSPORT(server, transport)
		any |= transport->watch && transport->watch(server, watchdog->round.now_ns);
	round_end(&watchdog->round);
	watchdog->in_round = false;
	return any;
}

/* Returns false when it is time to quit. */
static bool rest(struct watchdog *watchdog, int64_t until_ns)
{
	pthread_mutex_lock(&watchdog->lock);
	while (!watchdog->roused && thread_wait_until(&watchdog->wake, &watchdog->lock, until_ns))
		;
	watchdog->roused = false;
	bool quit = watchdog->quit;
	pthread_mutex_unlock(&watchdog->lock);
	return !quit;
}

/*
 * It ticks while requests come, so that workers need not tell it of each. When none do, it sets
 * "asleep", holds one more round for a request that missed the flag, and waits to be roused.
 */
static void *watch(void *argument)
{
	struct server *server = argument;
	struct watchdog *watchdog = &server->watchdog;
	struct round *round = &watchdog->round;
	uint64_t flows = 0;
	int64_t active_ns = 0;

	for (;;) {
		bool was_asleep = watchdog->asleep;
		bool any_request = hold_round(server);

		if (round->now_ns < watchdog->hurry_until_ns)
			round->next_ns = MIN(round->next_ns, round->now_ns + SHORTEST_TICK_NS);

		if (any_request || flows != server->setup.monitor->flows)
			active_ns = round->now_ns;
		flows = server->setup.monitor->flows;

		bool idle = round->now_ns - active_ns > IDLE_AFTER_NS;
		if (idle != was_asleep)
			watchdog->asleep = idle;
		if (!rest(watchdog, idle && was_asleep ? INT64_MAX : round->next_ns))
			return NULL;
	}
}

static void ignore_signal(int signal)
{
	(void)signal;
}

int watchdog_start(struct server *server)
{
	struct watchdog *watchdog = &server->watchdog;

	/* Without SA_RESTART, so that it ends the wait. */
	sigaction(SIGNAL_WAKE, &(struct sigaction){.sa_handler = ignore_signal}, NULL);

	pthread_mutex_init(&watchdog->lock, NULL);
	pthread_cond_init(&watchdog->wake, NULL);
	if (round_init(&watchdog->round, server->setup.monitor) < 0)
		return -ENOMEM;
	return thread_start(&watchdog->thread, "flowfs-watchdog", watch, server);
}

void watchdog_stop(struct watchdog *watchdog)
{
	pthread_mutex_lock(&watchdog->lock);
	watchdog->quit = true;
	pthread_mutex_unlock(&watchdog->lock);
	watchdog_rouse(watchdog);
	pthread_join(watchdog->thread, NULL);
	round_destroy(&watchdog->round);
}
