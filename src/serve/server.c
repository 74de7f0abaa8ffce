#include <string.h>
#include <sys/eventfd.h>

#include "serve/internal.h"

#define WORKER_EXIT_PATIENCE_NS (200 * NS_PER_MS)

void server_raise(struct server *server, atomic_bool *flag)
{
	if (!atomic_exchange(flag, true))
		eventfd_write(server->setup.event_fd, 1);
}

static int start(struct server *server)
{
	const struct server_setup *setup = &server->setup;

	server->page_size = (size_t)sysconf(_SC_PAGESIZE);
	for (int op = 0; op < OP_COUNT; op++)
		server->allowed_ns[op] = config_timeout_ns(setup->config, op, false);
	fences_init(&server->fences);

	int r = wire_attach(server);
	if (r == 0)
		r = pool_init(&server->pool);
	if (r == 0)
		r = watchdog_start(server);
	if (r < 0)
		return r;

	r = pool_start(server);
	if (r < 0)
		watchdog_stop(&server->watchdog);
	return r;
}

struct server *server_start(const struct server_setup *setup, struct error *error)
{
	struct server *server = aligned_alloc(CACHE_LINE, sizeof(*server));
	int r = -ENOMEM;

	if (server) {
		*server = (struct server){.setup = *setup};
		r = start(server);
		if (r == 0)
			return server;
		free(server->pool.seats);
		free(server);
	}
	error_set(error, r, "cannot start the workers: %s (see ulimit -u and -v)", strerror(-r));
	return NULL;
}

struct server_state server_state(struct server *server)
{
	struct server_state state = {
		.ready = server->ready,
		.disconnected = server->disconnected,
		.aborting = server->aborting,
		.timeouts = server->timeouts,
		.failed = server->failed,
		.oldest_writeback_ns = server->reserve.writeback_ns,
	};
	struct worker *worker;

	pthread_mutex_lock(&server->pool.lock);
	state.workers = server->pool.count;
	state.answered = server->pool.answered;
	LIST_FOREACH(worker, &server->pool.workers, link) {
		pthread_mutex_lock(&worker->lock);
		const struct request *rq = worker->request;
		load_merge(&state.answered, &worker->answered);
		state.busy += worker->busy;
		state.overdue += rq && rq->abandoned;
		if (rq && rq->record.writeback && !rq->abandoned &&
		    (!state.oldest_writeback_ns || rq->record.start_ns < state.oldest_writeback_ns))
			state.oldest_writeback_ns = rq->record.start_ns;
		pthread_mutex_unlock(&worker->lock);
	}
	pthread_mutex_unlock(&server->pool.lock);
	state.busy += server->watchdog.in_round;
	state.invalidations = server->invalidations;
	return state;
}

void server_refuse_new(struct server *server)
{
	server->refusing = true;
}

void server_give_up(struct server *server, bool writeback_too)
{
	server->watchdog.give_up = writeback_too ? GIVE_UP_WRITEBACK_TOO : GIVE_UP_REQUESTS;
	watchdog_rouse(&server->watchdog);
}

bool server_free(struct server *server)
{
	int64_t until_ns = clock_now_ns() + WORKER_EXIT_PATIENCE_NS;

	pool_dismiss(server);
	while (server_state(server).workers > 0 || server->invalidations > 0) {
		if (!server->disconnected || clock_now_ns() > until_ns)
			return false;
		clock_sleep_ns(NS_PER_MS);
	}
	watchdog_stop(&server->watchdog);
	keeper_stop(server->keeper);
	free(server->pool.seats);
	free(server);
	return true;
}
