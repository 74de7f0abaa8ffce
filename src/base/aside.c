#include "base/aside.h"

#include <stdatomic.h>
#include <string.h>

#include "base/hash.h"
#include "base/thread.h"
#include "base/util.h"

struct aside {
	struct aside_kind *kind;
	atomic_int users;
	bool done;
	_Alignas(max_align_t) char task[];
};

/* Guards each one's "done" and each kind's "running". */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;

void aside_drop(void *task)
{
	struct aside *aside = task ? CONTAINER_OF(task, struct aside, task) : NULL;

	if (!aside || atomic_fetch_sub(&aside->users, 1) > 1)
		return;
	if (aside->kind->release)
		aside->kind->release(task);
	free(aside);
}

static void *run(void *argument)
{
	struct aside *aside = argument;

	aside->kind->run(aside->task);
	pthread_mutex_lock(&lock);
	aside->done = true;
	aside->kind->running--;
	pthread_cond_broadcast(&ended);
	pthread_mutex_unlock(&lock);
	aside_drop(aside->task);
	return NULL;
}

void *aside_start(struct aside_kind *kind, const void *task, size_t size, int64_t until_ns)
{
	struct aside *aside = malloc(sizeof(*aside) + size);
	if (!aside)
		return NULL;

	*aside = (struct aside){.kind = kind, .users = 2};
	memcpy(aside->task, task, size);
	pthread_mutex_lock(&lock);
	while (kind->running >= kind->most && thread_wait_until(&ended, &lock, until_ns))
		;
	bool started =
		kind->running < kind->most && thread_start(NULL, kind->thread, run, aside) == 0;
	kind->running += started;
	pthread_mutex_unlock(&lock);
	if (started)
		return aside->task;
	free(aside);
	return NULL;
}

bool aside_wait(void *task, int64_t until_ns)
{
	const struct aside *aside = CONTAINER_OF(task, struct aside, task);

	pthread_mutex_lock(&lock);
	while (!aside->done && thread_wait_until(&ended, &lock, until_ns))
		;
	bool done = aside->done;
	pthread_mutex_unlock(&lock);
	return done;
}
