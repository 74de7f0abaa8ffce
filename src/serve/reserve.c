/*
 * Two workers that are started with the mount, for the time when no other can be.
 *
 * The porter serves essential requests, one after the other. They wait for it in a file in memory,
 * which takes no address space. The usher takes the ring's entries that got no worker, and never
 * calls the store. On /dev/fuse the last listener does the usher's job.
 */
#include <sys/mman.h>
#include <sys/uio.h>

#include "serve/internal.h"

#define PORTER_PATIENCE_NS (100 * NS_PER_MS)

/* In the backlog, before each message. */
struct label {
	size_t length;
	struct ring_entry *entry; /* null on /dev/fuse */
	bool answered;
};

static void await_work(struct reserve *reserve)
{
	pthread_cond_wait(&reserve->changed, &reserve->lock);
}

bool reserve_porter_is_free(struct reserve *reserve)
{
	pthread_mutex_lock(&reserve->lock);
	int64_t until_ns = reserve->taken_ns + PORTER_PATIENCE_NS;
	while (reserve->end > 0 && thread_wait_until(&reserve->changed, &reserve->lock, until_ns))
		;
	bool is_free = reserve->end == 0;
	pthread_mutex_unlock(&reserve->lock);
	return is_free;
}

bool reserve_defer(struct worker *worker, size_t length, bool answered)
{
	struct reserve *reserve = &worker->server->reserve;
	struct label label = {length, answered ? NULL : worker->entry, answered};
	const struct iovec parts[] = {{&label, sizeof(label)}, {worker->message, length}};
	ssize_t size = (ssize_t)(sizeof(label) + length);

	pthread_mutex_lock(&reserve->lock);
	bool kept = pwritev(reserve->backlog, parts, COUNT_OF(parts), reserve->end) == size;
	if (kept) {
		if (reserve->end == 0)
			reserve->taken_ns = clock_now_ns();
		if (worker->message->opcode == FUSE_WRITE && !reserve->writeback_ns &&
		    admission_is_essential(worker->message))
			reserve->writeback_ns = worker->received_ns;
		reserve->end += size;
		reserve->owed += answered;
		pthread_cond_broadcast(&reserve->changed);
	}
	pthread_mutex_unlock(&reserve->lock);
	if (kept && !answered)
		worker->entry = NULL;
	return kept;
}

/* An answer that nobody waits for goes where one for the ring would, and stays there. */
static void carry_out(struct worker *porter, const struct label *label)
{
	porter->received_ns = clock_now_ns();
	porter->entry = label->entry;
	porter->on_ring = label->entry || label->answered;
	wire_dispatch(porter, label->length);
	ring_return_copy(porter);
}

static void be_porter(struct worker *porter)
{
	struct reserve *reserve = &porter->server->reserve;
	struct label label;
	off_t at = 0;

	pthread_mutex_lock(&reserve->lock);
	while (at < reserve->end || !reserve->dismissed) {
		if (at == reserve->end) {
			await_work(reserve);
			continue;
		}
		reserve->taken_ns = clock_now_ns();
		pthread_mutex_unlock(&reserve->lock);

		if (pread(reserve->backlog, &label, sizeof(label), at) < 0 ||
		    pread(reserve->backlog, porter->message, label.length,
			  at + (off_t)sizeof(label)) < 0)
			abort();
		carry_out(porter, &label);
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
}

void reserve_turn_away(struct reserve *reserve, struct ring_entry *entry)
{
	pthread_mutex_lock(&reserve->lock);
	STAILQ_INSERT_TAIL(&reserve->unserved, entry, link);
	pthread_cond_broadcast(&reserve->changed);
	pthread_mutex_unlock(&reserve->lock);
}

static void be_usher(struct worker *usher)
{
	struct reserve *reserve = &usher->server->reserve;

	usher->on_ring = true;
	pthread_mutex_lock(&reserve->lock);
	while (!reserve->dismissed) {
		struct ring_entry *entry = STAILQ_FIRST(&reserve->unserved);
		if (!entry) {
			await_work(reserve);
			continue;
		}
		STAILQ_REMOVE_HEAD(&reserve->unserved, link);
		pthread_mutex_unlock(&reserve->lock);
		usher->last = true;
		ring_serve_copy(usher, entry);
		pthread_mutex_lock(&reserve->lock);
	}
	pthread_mutex_unlock(&reserve->lock);
}

void reserve_init(struct reserve *reserve)
{
	pthread_mutex_init(&reserve->lock, NULL);
	pthread_cond_init(&reserve->changed, NULL);
	STAILQ_INIT(&reserve->unserved);
}

int reserve_start(struct server *server)
{
	server->reserve.backlog = memfd_create("flowfs-backlog", MFD_CLOEXEC);
	if (server->reserve.backlog < 0)
		return -errno;

	int r = worker_spawn_reserve(server, "flowfs-porter", be_porter);
	if (r == 0 && server->setup.ring_table)
		r = worker_spawn_reserve(server, "flowfs-usher", be_usher);
	return r;
}

void reserve_dismiss(struct reserve *reserve)
{
	pthread_mutex_lock(&reserve->lock);
	reserve->dismissed = true;
	pthread_cond_broadcast(&reserve->changed);
	pthread_mutex_unlock(&reserve->lock);
}
