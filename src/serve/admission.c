/* Whether there is room for a request. */
#include "serve/internal.h"

#define FULL_WARNING_INTERVAL_NS (10 * NS_PER_S)

static void warn_full(struct server *server, const char *what, const char *error)
{
	int64_t now_ns = clock_now_ns();
	int64_t last_ns = server->warned_full_ns;

	if ((last_ns == 0 || now_ns - last_ns > FULL_WARNING_INTERVAL_NS) &&
	    atomic_compare_exchange_strong(&server->warned_full_ns, &last_ns, now_ns))
		log_message(server->setup.log, "%s: new ones fail with %s (--max-workers is %u)",
			    what, error, server->setup.config->max_workers);
}

static void mask_wake_signal(int how)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGNAL_WAKE);
	pthread_sigmask(how, &set, NULL);
}

int request_begin_wait(struct request *rq)
{
	struct server *server = rq->worker->server;

	/* A quarter of the workers is kept for other work, such as the holder's. */
	if (++server->pool.lock_waiters > server->setup.config->max_workers * 3 / 4) {
		server->pool.lock_waiters--;
		warn_full(server, "too many requests wait for locks", "ENOLCK");
		return -ENOLCK;
	}
	pool_expect_wait(rq->worker);
	mask_wake_signal(SIG_UNBLOCK);
	return 0;
}

void request_end_wait(struct request *rq)
{
	mask_wake_signal(SIG_BLOCK);
	rq->worker->server->pool.lock_waiters--;
}

int admission_enter(struct request *rq)
{
	struct server *server = rq->worker->server;
	bool full = ++server->pool.working > server->setup.config->max_workers;

	if ((server->refusing && !rq->essential) ||
	    (rq->record.writeback && server->watchdog.give_up == GIVE_UP_WRITEBACK_TOO))
		return -ENOTCONN;
	if (full && !rq->essential) {
		/* To a lock request, EAGAIN would mean that somebody holds the lock. */
		warn_full(server, "every worker is busy with a request", "EAGAIN");
		return op_table[rq->record.op].category == CATEGORY_LOCK ? -ENOLCK : -EAGAIN;
	}
	return 0;
}

void admission_leave(struct request *rq)
{
	rq->worker->server->pool.working--;
}
