/* Whether there is room for a request, and what becomes of it if not. */
#include "daemon/serve/admission.h"

#include "daemon/serve/connection.h"
#include "daemon/serve/room.h"
#include "daemon/serve/wire.h"

#define FULL_WARNING_INTERVAL_NS (10 * NS_PER_S)

static bool is_time_to_warn(struct server *server)
{
	int64_t now_ns = clock_now_ns();
	int64_t last_ns = server->warned_full_ns;

	return (last_ns == 0 || now_ns - last_ns > FULL_WARNING_INTERVAL_NS) &&
	       atomic_compare_exchange_strong(&server->warned_full_ns, &last_ns, now_ns);
}

static void warn_full(struct server *server)
{
	if (is_time_to_warn(server))
		log_message(
			server->setup.log,
			"every worker is held by a hung call: new requests fail with EAGAIN (--max-workers is %u)",
			server->setup.config->max_workers);
}

void admission_warn_no_thread(struct server *server)
{
	if (is_time_to_warn(server))
		log_message(
			server->setup.log,
			"cannot start another worker, with %u busy: new requests fail with EAGAIN (see ulimit -u and -v, and the job's pids.max)",
			server->pool.working + server->pool.lock_waiters - 1);
}

int admission_enter_wait(struct server *server)
{
	struct worker *worker = worker_current();

	/* Whoever holds the lock needs the reserve worker, if waiters have taken all other threads.
	 */
	if (worker == server->reserve.worker) {
		if (is_time_to_warn(server))
			log_message(
				server->setup.log,
				"cannot start another worker, with %u waiting for locks: new waits fail with ENOLCK (see ulimit -u and -v, and the job's pids.max)",
				server->pool.lock_waiters);
		return -ENOLCK;
	}
	server->pool.lock_waiters++;
	room_leave(worker);
	return 0;
}

void admission_leave_wait(struct server *server)
{
	room_force(worker_current(), clock_now_ns());
	server->pool.lock_waiters--;
}

/* Waits until the calls before the worker's message have returned, or cannot be expected to. */
static bool finds_no_hang(struct worker *worker)
{
	struct census census;

	while ((census = room_census(worker->server, worker->received_ns)).healthy > 0 &&
	       room_is_worth_waiting(worker))
		clock_sleep_ns(NS_PER_MS);
	worker->received_ns = clock_now_ns();
	return census.healthy + census.hung == 0 && !worker->refusal;
}

static bool reserve_becomes_free(struct server *server)
{
	for (; !reserve_is_free(&server->reserve); clock_sleep_ns(NS_PER_MS))
		if (room_reserve_is_stuck(server))
			return false;
	return true;
}

/* Returns whether the reserve worker will answer the message. */
static bool leave_to_reserve(struct worker *worker, size_t length)
{
	struct server *server = worker->server;
	struct reserve *reserve = &server->reserve;
	uint32_t opcode = worker->message->opcode;
	bool release = opcode == FUSE_RELEASE || opcode == FUSE_RELEASEDIR;

	/* A close or unlock that is still owed needs its file. */
	if (!worker->last)
		return release && reserve->owed > 0 && reserve_defer(worker, length, false);

	/*
	 * The other threads may be idle workers of the ring's other queues, or wait for locks.
	 * While calls hang, the reserve worker is kept for what must not be refused.
	 */
	if (!wire_is_essential(worker->message))
		return finds_no_hang(worker) && reserve_becomes_free(server) &&
		       reserve_defer(worker, length, false);

	/* No deadline runs in the backlog, so a caller gets an error rather than wait there. */
	bool answered = !release && opcode != FUSE_WRITE && !reserve_becomes_free(server);
	if (reserve_defer(worker, length, answered))
		return !answered;

	/* With no memory to keep it in, it is better to keep the others waiting than to lose it. */
	worker->last = false;
	return false;
}

void admission_dispatch(struct worker *worker, size_t length)
{
	const struct fuse_in_header *message = worker->message;

	if (!wire_is_request(message)) {
		wire_dispatch(worker, length);
		return;
	}
	if (!leave_to_reserve(worker, length)) {
		/* A close or an unlock may be what the others wait for. */
		if (worker->last || (wire_is_essential(message) && message->opcode != FUSE_WRITE))
			room_force(worker, worker->received_ns);
		else
			room_enter(worker);
		wire_dispatch(worker, length);
		room_leave(worker);
	}
	worker->refusal = 0;
}

int admission_enter(struct request *rq)
{
	struct server *server = rq->worker->server;

	if (((server->ending & SERVER_REFUSING) && !rq->essential) ||
	    (rq->record.writeback && (server->ending & SERVER_FAILING_WRITEBACK)))
		return -ENOTCONN;

	if (rq->worker->refusal == -EINTR && !rq->essential)
		return -EINTR;

	/* To a lock request, EAGAIN would mean that somebody holds the lock. */
	bool is_lock = op_table[rq->record.op].category == CATEGORY_LOCK;
	int refusal = is_lock ? -ENOLCK : -EAGAIN;

	/* The reserve worker has a copy of an essential one. */
	if (rq->worker->last) {
		admission_warn_no_thread(server);
		return refusal;
	}
	if (rq->essential)
		return 0;
	if (rq->worker->refusal) {
		warn_full(server);
		return refusal;
	}

	/* An unlock that is still owed would take the new lock away. */
	return is_lock && server->reserve.owed > 0 ? refusal : 0;
}
