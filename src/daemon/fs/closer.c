#include "daemon/fs/closer.h"

#include "base/clock.h"
#include "base/thread.h"
#include "base/util.h"

#define IDLE_LIFE_NS NS_PER_S
#define BATCH_NS (2 * NS_PER_MS) /* a wake-up for each file would slow a mass removal */
#define SETTLE_PATIENCE_NS (100 * NS_PER_MS)
#define STOP_PATIENCE_NS (200 * NS_PER_MS)

void fd_list_add(struct fd_list *list, int fd)
{
	if (fd < 0)
		return;
	if (list->count < FEW_FDS) {
		list->few[list->count++] = fd;
		return;
	}

	int *more = reallocarray(list->more, list->count - FEW_FDS + 1, sizeof(*more));
	if (!more) {
		close(fd);
		return;
	}
	list->more = more;
	more[list->count++ - FEW_FDS] = fd;
}

static int pop(struct fd_list *list)
{
	size_t index = --list->count;
	int fd = index < FEW_FDS ? list->few[index] : list->more[index - FEW_FDS];

	if (index == FEW_FDS) {
		free(list->more);
		list->more = NULL;
	}
	return fd;
}

void fd_list_close(struct fd_list *list)
{
	while (list->count > 0)
		close(pop(list));
}

void closer_init(struct closer *closer)
{
	*closer = (struct closer){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.moved = PTHREAD_COND_INITIALIZER,
		.hurried = PTHREAD_COND_INITIALIZER,
		.settled = PTHREAD_COND_INITIALIZER,
	};
}

static void *close_waiting(void *argument)
{
	struct closer *closer = argument;

	pthread_mutex_lock(&closer->lock);
	for (bool woken = true; closer->waiting.count > 0 || (woken && !closer->stopping);) {
		struct fd_list batch = closer->waiting;

		if (batch.count == 0) {
			woken = thread_wait_until(&closer->moved, &closer->lock,
						  clock_now_ns() + IDLE_LIFE_NS);
			continue;
		}
		closer->waiting = (struct fd_list){0};
		closer->busy_since_ns = clock_now_ns();
		pthread_mutex_unlock(&closer->lock);
		fd_list_close(&batch);
		pthread_mutex_lock(&closer->lock);
		closer->busy_since_ns = 0;
		pthread_cond_broadcast(&closer->settled);
		if (closer->settlers == 0)
			thread_wait_until(&closer->hurried, &closer->lock,
					  clock_now_ns() + BATCH_NS);
	}
	closer->running = false;
	pthread_cond_broadcast(&closer->moved);
	pthread_mutex_unlock(&closer->lock);
	return NULL;
}

void closer_announce(struct closer *closer, const struct fd_list *list)
{
	if (list->count == 0)
		return;

	pthread_mutex_lock(&closer->lock);
	closer->announced++;
	pthread_mutex_unlock(&closer->lock);
}

void closer_take(struct closer *closer, struct fd_list *list)
{
	if (list->count == 0)
		return;

	pthread_mutex_lock(&closer->lock);
	closer->announced--;
	if (closer->settlers > 0)
		pthread_cond_signal(&closer->hurried);
	if (!closer->running)
		closer->running = thread_start(NULL, "flowfs-closer", close_waiting, closer) == 0;
	while (closer->running && list->count > 0)
		fd_list_add(&closer->waiting, pop(list));
	pthread_cond_broadcast(&closer->moved);
	pthread_mutex_unlock(&closer->lock);
	fd_list_close(list);
}

void closer_settle(struct closer *closer)
{
	pthread_mutex_lock(&closer->lock);
	int64_t since_ns = closer->busy_since_ns ? closer->busy_since_ns : clock_now_ns();

	closer->settlers++;
	if (closer->waiting.count > 0)
		pthread_cond_signal(&closer->hurried);
	while ((closer->announced > 0 || closer->waiting.count > 0 || closer->busy_since_ns) &&
	       thread_wait_until(&closer->settled, &closer->lock, since_ns + SETTLE_PATIENCE_NS))
		;
	closer->settlers--;
	pthread_mutex_unlock(&closer->lock);
}

bool closer_stop(struct closer *closer)
{
	int64_t until_ns = clock_now_ns() + STOP_PATIENCE_NS;

	pthread_mutex_lock(&closer->lock);
	closer->stopping = true;
	pthread_cond_broadcast(&closer->moved);
	while (closer->running && thread_wait_until(&closer->moved, &closer->lock, until_ns))
		;
	bool stopped = !closer->running;
	pthread_mutex_unlock(&closer->lock);
	return stopped;
}
