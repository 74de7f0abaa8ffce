/*
 * The watchdog looks at each worker's request, and answers it when its time is up or its caller
 * has been killed. It never waits on anything: not the store, the trace, the log or a worker.
 */
#include "base/proc.h"
#include "base/thread.h"
#include "base/units.h"
#include "serve/internal.h"

#define LONGEST_TICK_NS (5 * NS_PER_MS)
#define SHORTEST_TICK_NS NS_PER_MS
#define IDLE_AFTER_NS NS_PER_S
#define CALLER_POLL_NS (200 * NS_PER_MS)
#define DYING_POLL_NS (NS_PER_MS / 2)
#define INTERRUPT_LIFE_NS (2 * NS_PER_S)
#define TRIAL_MESSAGE_INTERVAL_NS NS_PER_S

/* A pause of ours counts as a suspension from half a deadline on, within these limits. */
#define SHORTEST_SUSPENSION_NS (50 * NS_PER_MS)
#define SURE_SUSPENSION_NS (200 * NS_PER_MS)

enum verdict {
	VERDICT_SLOW,
	VERDICT_TIMEOUT,
	VERDICT_RELEASE, /* answered early, though no deadline was missed */
	VERDICT_COUNT,
};

/* One look at all workers. Callers are freed during it, and reports follow. */
struct round {
	struct server *server;
	int64_t now_ns;
	int64_t next_ns;
	int64_t busy_ns;      /* the CPU time that the round before took */
	int64_t suspended_ns; /* the longest that it has let a request off */
	bool any_request;
	struct snapshots snapshots[VERDICT_COUNT];
};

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

/* Answers for the worker. The fence goes up first, or the caller's next change could pass. */
static void abandon(struct round *round, struct worker *worker, int error)
{
	struct server *server = round->server;
	struct request *rq = worker->request;
	struct record_result result = {
		.ret = error,
		.dur_ns = MAX(clock_now_ns() - rq->record.start_ns, 0),
		.cpu_ns = -1,
		.blocked_by = error == -ETIMEDOUT ? rq->behind : 0,
		.via = worker->backing.via,
	};

	/* The call's own time is not known yet. Nearly all of the wait was spent in it. */
	result.io_ns = result.via == VIA_NONE ? 0 : result.dur_ns;
	if (rq->claim.count > 0)
		fence_raise(&server->fences, &rq->claim, rq->record.flow, error == -ETIMEDOUT);
	rq->abandoned = true;
	wire_answer_error(worker, error);
	request_record_answer(rq, server->watchdog.feed, &result);
	load_add(&worker->answered, rq->record.op, &result);

	/* Only if need be: it writes dirty pages back, and a mapping then waits at the fence. */
	if (rq->cache_is_ahead)
		wire_invalidate_later(server, rq->cached_node);
	worker->busy = false;
}

static void miss_deadline(struct round *round, struct worker *worker)
{
	struct server *server = round->server;
	struct request *rq = worker->request;
	enum on_timeout action = server->setup.config->on_timeout;

	/* The application was told that these bytes are written; an error discards them. */
	if (rq->record.writeback && action == ON_TIMEOUT_FAIL)
		action = ON_TIMEOUT_WARN;

	rq->reported_timeout = true;
	server->timeouts++;
	server->failed += action != ON_TIMEOUT_WARN;

	struct snapshot *snapshot =
		snapshots_add(&round->snapshots[VERDICT_TIMEOUT], worker, round->now_ns);
	if (snapshot) {
		snapshot->wait.action = on_timeout_names[action];
		snapshot->behind = rq->behind;
	}
	if (action != ON_TIMEOUT_WARN && !rq->record.writeback)
		abandon(round, worker, -ETIMEDOUT);
}

/* Whether the request is LIMIT_NS old. If not, the next round is held no later than that. */
static bool is_due(struct round *round, const struct request *rq, int64_t limit_ns)
{
	int64_t left_ns = limit_ns - (round->now_ns - rq->record.start_ns - rq->suspended_ns);

	if (limit_ns > 0 && left_ns > 0 && left_ns < round->next_ns - round->now_ns)
		round->next_ns = round->now_ns + left_ns;
	return limit_ns > 0 && left_ns <= 0;
}

/*
 * The kernel interrupts a request only once, and not at all if it is asynchronous or comes from a
 * process that is exiting. So we look for ourselves.
 */
static bool caller_is_killed(const struct round *round, struct request *rq)
{
	struct watchdog *watchdog = &round->server->watchdog;
	pid_t tid = (pid_t)rq->header->pid;
	pid_t *dying = &watchdog->dying[tid % DYING_SLOTS];

	/* A dying process closes its files one by one, and each close may hang in turn. */
	int64_t pause_ns = *dying == tid && !rq->looked_at_ns ? DYING_POLL_NS : CALLER_POLL_NS;
	if (rq->for_opener || tid == 0 ||
	    round->now_ns - MAX(rq->looked_at_ns, rq->record.start_ns) < pause_ns)
		return false;

	rq->looked_at_ns = round->now_ns;
	if (!proc_is_killed(tid, *dying == tid))
		return false;
	*dying = tid;
	watchdog->hurry_until_ns = round->now_ns + 4 * LONGEST_TICK_NS;
	return true;
}

/*
 * A scheduler that suspends a job stops us too, by a signal or by freezing the cgroup, and the
 * clock runs on. All that shows it is that we have not seen the request for many ticks.
 */
static void excuse_suspension(struct round *round, struct request *rq)
{
	int64_t unseen_ns = round->now_ns - MAX(rq->seen_ns, rq->record.start_ns) - round->busy_ns;
	int64_t least_ns = rq->allowed_ns ? MAX(rq->allowed_ns / 2, SHORTEST_SUSPENSION_NS)
					  : SURE_SUSPENSION_NS;

	rq->seen_ns = round->now_ns;
	if (unseen_ns > MIN(least_ns, SURE_SUSPENSION_NS)) {
		rq->suspended_ns += unseen_ns;
		round->suspended_ns = MAX(round->suspended_ns, unseen_ns);
	}
}

static void examine_unanswered(struct round *round, struct worker *worker)
{
	struct server *server = round->server;
	struct request *rq = worker->request;

	excuse_suspension(round, rq);
	if (!rq->reported_slow && is_due(round, rq, server->setup.config->slow_ns)) {
		rq->reported_slow = true;
		snapshots_add(&round->snapshots[VERDICT_SLOW], worker, round->now_ns);
	}
	if (!rq->reported_timeout && is_due(round, rq, rq->allowed_ns))
		miss_deadline(round, worker);
	if (rq->abandoned)
		return;

	if (server->watchdog.give_up >=
	    (rq->record.writeback ? GIVE_UP_WRITEBACK_TOO : GIVE_UP_REQUESTS)) {
		abandon(round, worker, -ENOTCONN);
	} else if (rq->record.wait &&
		   was_interrupted(&server->watchdog, rq->header->unique, round->now_ns)) {
		rq->interrupted = true;
	} else if (caller_is_killed(round, rq)) {
		snapshots_add(&round->snapshots[VERDICT_RELEASE], worker, round->now_ns);
		abandon(round, worker, -EINTR);
	}
}

static void examine(struct round *round, struct worker *worker)
{
	pthread_mutex_lock(&worker->lock);
	struct request *rq = worker->request;
	if (rq && !rq->abandoned)
		examine_unanswered(round, worker);

	/* Sent in each round, since one may arrive just before the wait begins. */
	if (rq && rq->record.wait && request_should_stop(rq))
		pthread_kill(worker->thread, SIGNAL_WAKE);
	round->any_request |= rq && (!rq->abandoned || rq->record.wait);
	pthread_mutex_unlock(&worker->lock);
}

/* A hang can bring hundreds of these at once, and the first has said what hangs. */
static void report_trial(struct server *server, const struct snapshot *snapshot, const char *what)
{
	int64_t now_ns = clock_now_ns();

	if (now_ns - server->watchdog.told_trial_ns < TRIAL_MESSAGE_INTERVAL_NS)
		return;
	server->watchdog.told_trial_ns = now_ns;
	log_message(
		server->setup.log,
		"operation '%s' timed out after %s: %s (cut short behind flow %llu, as others may be)",
		op_table[snapshot->record.op].name, units_duration(snapshot->wait.deadline_ns).text,
		what, (unsigned long long)snapshot->behind);
}

static void report(struct server *server, enum verdict verdict, const struct snapshot *snapshot)
{
	const struct record_request *record = &snapshot->record;
	const char *name = op_table[record->op].name;
	struct request_text what = request_describe(record, tracer_host(server->setup.tracer));
	struct log *log = server->setup.log;

	if (verdict == VERDICT_SLOW) {
		trace_slow(server->watchdog.feed, record, &snapshot->wait);
		log_message(log, "operation '%s' is slow, still running after %s: %s", name,
			    units_duration(server->setup.config->slow_ns).text, what.text);
	} else if (verdict == VERDICT_TIMEOUT && snapshot->behind) {
		trace_timeout(server->watchdog.feed, record, &snapshot->wait);
		report_trial(server, snapshot, what.text);
	} else if (verdict == VERDICT_TIMEOUT) {
		trace_timeout(server->watchdog.feed, record, &snapshot->wait);
		log_message(log, "operation '%s' timed out after %s: %s%s", name,
			    units_duration(snapshot->wait.deadline_ns).text, what.text,
			    record->writeback ? " (writeback: still waiting, to keep its data)"
					      : "");
	} else {
		log_message(log, "operation '%s' lost its caller to a signal after %s: %s", name,
			    units_duration(snapshot->wait.age_ns).text, what.text);
	}
}

static void hold_round(struct round *round)
{
	struct server *server = round->server;
	struct worker *worker;

	pthread_mutex_lock(&server->pool.lock);
	LIST_FOREACH(worker, &server->pool.workers, link)
		examine(round, worker);
	pthread_mutex_unlock(&server->pool.lock);
	round->any_request |= pool_watch(server, round->now_ns);

	for (int verdict = 0; verdict < VERDICT_COUNT; verdict++) {
		struct snapshots *snapshots = &round->snapshots[verdict];

		snapshots_locate(snapshots);
		for (size_t i = 0; i < snapshots->count; i++)
			report(server, verdict, &snapshots->list[i]);
		snapshots_free(snapshots);
	}
	if (round->suspended_ns > NS_PER_S)
		log_message(
			server->setup.log,
			"the daemon did not run for %s, as when a job is suspended: that time is in the durations of the requests in flight, but not held against their deadlines",
			units_duration(round->suspended_ns).text);
	if (server->timeouts > 0 && server->setup.config->on_timeout == ON_TIMEOUT_ABORT)
		server_raise(server, &server->aborting);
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
	uint64_t flows = 0;
	int64_t active_ns = 0;
	int64_t cpu_ns = 0;

	for (;;) {
		struct round round = {.server = server, .now_ns = clock_now_ns()};
		bool was_asleep = watchdog->asleep;

		round.busy_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
		cpu_ns += round.busy_ns;
		round.next_ns = round.now_ns + watchdog->tick_ns;
		watchdog->in_round = true;
		hold_round(&round);
		watchdog->in_round = false;
		if (round.now_ns < watchdog->hurry_until_ns)
			round.next_ns = MIN(round.next_ns, round.now_ns + SHORTEST_TICK_NS);

		if (round.any_request || flows != server->setup.monitor->flows)
			active_ns = round.now_ns;
		flows = server->setup.monitor->flows;

		bool idle = round.now_ns - active_ns > IDLE_AFTER_NS;
		if (idle != was_asleep)
			watchdog->asleep = idle;
		if (!rest(watchdog, idle && was_asleep ? INT64_MAX : round.next_ns))
			return NULL;
	}
}

/* No request may fall due before the first round that sees it. */
static int64_t choose_tick(const struct server *server)
{
	const struct config *config = server->setup.config;
	int64_t tick_ns = LONGEST_TICK_NS;

	for (int op = 0; op < OP_COUNT; op++)
		if (server->allowed_ns[op] > 0)
			tick_ns = MIN(tick_ns, server->allowed_ns[op]);
	if (config->slow_ns > 0)
		tick_ns = MIN(tick_ns, config->slow_ns);
	return MAX(tick_ns, SHORTEST_TICK_NS);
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
	watchdog->tick_ns = choose_tick(server);
	watchdog->feed = trace_feed_new(server->setup.tracer, true);
	if (!watchdog->feed)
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
	trace_feed_free(watchdog->feed);
}
