#include "daemon/serve/server.h"

#include "daemon/serve/connection.h"
#include "daemon/serve/wire.h"

#define WORKER_EXIT_PATIENCE_NS (200 * NS_PER_MS)

/* In the order of their start. The device is last, since it lets the greeting in. */
static const struct transport_ops *const transports[] = {&ring_transport, &device_transport, NULL};

static void dismiss(struct server *server)
{
	if (server->disconnected)
		reserve_dismiss(&server->reserve);
	EACH_TRANSPORT(server, transport)
		transport->dismiss(server);
}

static void stop(struct server *server)
{
	watchdog_stop(&server->watchdog);
	EACH_TRANSPORT(server, transport)
		transport->stop(server);
}

static int start(struct server *server)
{
	server->page_size = (size_t)sysconf(_SC_PAGESIZE);
	fences_init(&server->fences);
	peeks_init(&server->peeks);
	pthread_mutex_init(&server->pool.lock, NULL);
	TAILQ_INIT(&server->pool.queue);

	int r = wire_attach(server);
	if (r == 0)
		r = watchdog_start(server);
	if (r < 0)
		return r;

	r = reserve_start(server);
	EACH_TRANSPORT(server, transport)
		if (r == 0)
			r = transport->start(server);
	if (r == 0)
		return 0;

	server->disconnected = true;
	dismiss(server);
	while (server_state(server).workers > 0)
		clock_sleep_ns(NS_PER_MS);
	stop(server);
	return -EAGAIN;
}

struct server *server_start(const struct server_setup *setup, struct error *error)
{
	struct server *server = aligned_alloc(CACHE_LINE, sizeof(*server));
	int r = -ENOMEM;

	if (server) {
		*server = (struct server){.setup = *setup, .transports = transports};
		r = start(server);
		if (r == 0)
			return server;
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
		.oldest_writeback_ns = server->reserve.writeback_ns,
	};
	struct worker *worker;

	pthread_mutex_lock(&server->pool.lock);
	state.workers = server->pool.count;
	state.answered = server->pool.answered;
	LIST_FOREACH(worker, &server->pool.workers, link) {
		pthread_mutex_lock(&worker->lock);
		const struct request *rq = worker->request;
		tally_merge(&state.answered, &worker->answered);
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

void server_wind_down(struct server *server, unsigned ending)
{
	server->ending |= ending;
	watchdog_rouse(&server->watchdog);
}

bool server_free(struct server *server)
{
	int64_t until_ns = clock_now_ns() + WORKER_EXIT_PATIENCE_NS;

	dismiss(server);
	while (server_state(server).workers > 0 || server->invalidations > 0) {
		if (!server->disconnected || clock_now_ns() > until_ns)
			return false;
		clock_sleep_ns(NS_PER_MS);
	}
	stop(server);
	free(server);
	return true;
}

void server_add_snapshots(struct server *server, struct snapshots *snapshots)
{
	struct worker *worker;
	int64_t now_ns = clock_now_ns();

	pthread_mutex_lock(&server->pool.lock);
	LIST_FOREACH(worker, &server->pool.workers, link) {
		pthread_mutex_lock(&worker->lock);
		const struct request *rq = worker->request;
		struct snapshot *snapshot = rq ? snapshots_add(snapshots, &rq->work, now_ns) : NULL;
		if (snapshot)
			snapshot->abandoned = rq->abandoned;
		pthread_mutex_unlock(&worker->lock);
	}
	pthread_mutex_unlock(&server->pool.lock);
}
