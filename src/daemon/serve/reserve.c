#include "daemon/serve/reserve.h"

#include <sys/mman.h>
#include <sys/uio.h>

#include "daemon/serve/connection.h"
#include "daemon/serve/room.h"
#include "daemon/serve/wire.h"

#define RESERVE_PATIENCE_NS (100 * NS_PER_MS)

/* In the backlog, before each message. */
struct label {
	size_t length;
	const struct transport_ops *transport;
	void *ticket;
	bool answered;
};

bool reserve_is_free(struct reserve *reserve)
{
	pthread_mutex_lock(&reserve->lock);
	int64_t until_ns = reserve->taken_ns + RESERVE_PATIENCE_NS;
	while (reserve->end > 0 && thread_wait_until(&reserve->changed, &reserve->lock, until_ns))
		;
	bool is_free = reserve->end == 0;
	pthread_mutex_unlock(&reserve->lock);
	return is_free;
}

bool reserve_defer(struct worker *worker, size_t length, bool answered)
{
	struct reserve *reserve = &worker->server->reserve;
	struct label label = {length, worker->transport, worker->ticket, answered};
	const struct iovec parts[] = {{&label, sizeof(label)}, {worker->message, length}};
	ssize_t size = (ssize_t)(sizeof(label) + length);

	pthread_mutex_lock(&reserve->lock);
	bool kept = pwritev(reserve->backlog, parts, COUNT_OF(parts), reserve->end) == size;
	if (kept) {
		if (reserve->end == 0)
			reserve->taken_ns = clock_now_ns();
		if (worker->message->opcode == FUSE_WRITE && !reserve->writeback_ns &&
		    wire_is_essential(worker->message))
			reserve->writeback_ns = worker->received_ns;
		reserve->end += size;
		reserve->owed += answered;
		pthread_cond_broadcast(&reserve->changed);
	}
	pthread_mutex_unlock(&reserve->lock);
	if (kept && !answered)
		worker->ticket = NULL;
	return kept;
}

static ssize_t drop_answer(struct worker *worker, const struct iovec *parts, int count)
{
	(void)worker;
	(void)count;
	return ((const struct fuse_out_header *)parts[0].iov_base)->len;
}

static void drop_error(struct worker *worker, int error)
{
	(void)worker;
	(void)error;
}

static void carry_out(struct worker *worker, const struct label *label)
{
	static const struct transport_ops nobody_waits = {
		.answer = drop_answer,
		.fail = drop_error,
		.serve_deferred = wire_dispatch,
	};

	worker->received_ns = clock_now_ns();
	worker->transport = label->answered ? &nobody_waits : label->transport;
	worker->ticket = label->ticket;
	room_force(worker, worker->received_ns);
	worker->transport->serve_deferred(worker, label->length);
	room_leave(worker);
}

static void serve_backlog(struct worker *worker)
{
	struct reserve *reserve = &worker->server->reserve;
	struct label label;
	off_t at = 0;

	reserve->worker = worker;
	pthread_mutex_lock(&reserve->lock);
	while (at < reserve->end || !reserve->dismissed) {
		if (at == reserve->end) {
			pthread_cond_wait(&reserve->changed, &reserve->lock);
			continue;
		}
		reserve->taken_ns = clock_now_ns();
		pthread_mutex_unlock(&reserve->lock);

		if (pread(reserve->backlog, &label, sizeof(label), at) < 0 ||
		    pread(reserve->backlog, worker->message, label.length,
			  at + (off_t)sizeof(label)) < 0)
			abort();
		carry_out(worker, &label);
		at += (off_t)(sizeof(label) + label.length);

		pthread_mutex_lock(&reserve->lock);
		reserve->owed -= label.answered;
		if (at == reserve->end && ftruncate(reserve->backlog, 0) == 0) {
			at = reserve->end = 0;
			reserve->writeback_ns = 0;
			pthread_cond_broadcast(&reserve->changed);
		}
	}
	pthread_mutex_unlock(&reserve->lock);
	reserve->worker = NULL;
}

int reserve_start(struct server *server)
{
	struct worker_setup setup = {.name = "flowfs-reserve", .run = serve_backlog, .cpu = -1};

	pthread_mutex_init(&server->reserve.lock, NULL);
	pthread_cond_init(&server->reserve.changed, NULL);
	server->reserve.backlog = memfd_create("flowfs-backlog", MFD_CLOEXEC);
	return server->reserve.backlog < 0 ? -errno : worker_spawn(server, &setup);
}

void reserve_dismiss(struct reserve *reserve)
{
	pthread_mutex_lock(&reserve->lock);
	reserve->dismissed = true;
	pthread_cond_broadcast(&reserve->changed);
	pthread_mutex_unlock(&reserve->lock);
}
