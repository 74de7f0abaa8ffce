/* Whether there is room for a request, and what becomes of it if not. */
#include "serve/admission.h"

#include "serve/connection.h"
#include "serve/wire.h"

#define FULL_WARNING_INTERVAL_NS (10 * NS_PER_S)

static bool is_time_to_warn(struct server *server)
{
	int64_t now_ns = clock_now_ns();
	int64_t last_ns = server->warned_full_ns;

	return (last_ns == 0 || now_ns - last_ns > FULL_WARNING_INTERVAL_NS) &&
	       atomic_compare_exchange_strong(&server->warned_full_ns, &last_ns, now_ns);
}

static void warn_full(struct server *server, const char *what, const char *error)
{
	if (is_time_to_warn(server))
		log_message(server->setup.log, "%s: new ones fail with %s (--max-workers is %u)",
			    what, error, server->setup.config->max_workers);
}

void admission_warn_no_thread(struct server *server)
{
	if (is_time_to_warn(server))
		log_message(
			server->setup.log,
			"cannot start another worker, with %u busy: new requests fail with EAGAIN (see ulimit -u and -v, and the job's pids.max)",
			server->pool.working - 1);
}

int admission_enter_wait(struct server *server)
{
	/* A quarter of the workers is kept for other work, such as the holder's. */
	if (++server->pool.lock_waiters > server->setup.config->max_workers * 3 / 4) {
		server->pool.lock_waiters--;
		warn_full(server, "too many requests wait for locks", "ENOLCK");
		return -ENOLCK;
	}
	return 0;
}

void admission_leave_wait(struct server *server)
{
	server->pool.lock_waiters--;
}

/* A release, which no caller waits for, may still be on its way through a healthy store. */
static bool becomes_idle(struct server *server)
{
	if (!server->found_busy_ns)
		server->found_busy_ns = clock_now_ns();
	while (server->pool.working > 0) {
		if (clock_now_ns() > server->found_busy_ns + RETURN_NS)
			return false;
		clock_sleep_ns(NS_PER_MS);
	}
	server->found_busy_ns = 0;
	return true;
}

/* Returns whether the porter will answer the message. */
static bool leave_to_porter(struct worker *worker, size_t length)
{
	struct server *server = worker->server;
	struct reserve *reserve = &server->reserve;
	uint32_t opcode = worker->message->opcode;
	bool release = opcode == FUSE_RELEASE || opcode == FUSE_RELEASEDIR;

	/* A close or unlock that is still owed needs its file. */
	if (!worker->last)
		return release && reserve->owed > 0 && reserve_defer(worker, length, false);

	/* Idle workers of other queues may hold all threads, and cannot be called away. */
	if (!wire_is_essential(worker->message))
		return worker->transport->binds_workers && becomes_idle(server) &&
		       reserve_porter_is_free(reserve) && reserve_defer(worker, length, false);

	/* No deadline runs in the backlog, so a caller gets an error rather than wait there. */
	bool answered = !release && opcode != FUSE_WRITE && !reserve_porter_is_free(reserve);
	if (reserve_defer(worker, length, answered))
		return !answered;

	/* With no memory to keep it in, it is better to keep the others waiting than to lose it. */
	worker->last = false;
	return false;
}

void admission_dispatch(struct worker *worker, size_t length)
{
	if (!leave_to_porter(worker, length))
		wire_dispatch(worker, length);
}

int admission_enter(struct request *rq)
{
	struct server *server = rq->worker->server;
	bool full = ++server->pool.working > server->setup.config->max_workers;

	if (((server->ending & SERVER_REFUSING) && !rq->essential) ||
	    (rq->record.writeback && (server->ending & SERVER_FAILING_WRITEBACK)))
		return -ENOTCONN;

	/* To a lock request, EAGAIN would mean that somebody holds the lock. */
	bool is_lock = op_table[rq->record.op].category == CATEGORY_LOCK;
	int refusal = is_lock ? -ENOLCK : -EAGAIN;

	/* The porter has a copy of an essential one. */
	if (rq->worker->last) {
		admission_warn_no_thread(server);
		return refusal;
	}
	if (rq->essential)
		return 0;
	if (full) {
		warn_full(server, "every worker is busy with a request", "EAGAIN");
		return refusal;
	}

	/* An unlock that is still owed would take the new lock away. */
	return is_lock && server->reserve.owed > 0 ? refusal : 0;
}

void admission_leave(struct request *rq)
{
	rq->worker->server->pool.working--;
}
