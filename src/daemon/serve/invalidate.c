#include "daemon/serve/invalidate.h"

#include "base/proc.h"
#include "daemon/serve/connection.h"

/* Of their threads. A write fails without one, however few the workers are. */
#define LEAST_LIMIT 1024

struct invalidation {
	struct server *server;
	uint64_t node;
	off_t offset;
	off_t length;
	struct invalidation *next;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t ended;
	pid_t tid;
	bool done;
	bool awaited; /* then whoever waits frees it */
};

static void *invalidate(void *argument)
{
	struct invalidation *job = argument;
	struct server *server = job->server;

	pthread_mutex_lock(&job->lock);
	job->tid = gettid();
	pthread_mutex_unlock(&job->lock);

	fuse_lowlevel_notify_inval_inode(server->setup.session, job->node, job->offset,
					 job->length);

	pthread_mutex_lock(&job->lock);
	bool awaited = job->awaited;
	job->done = true;
	pthread_cond_signal(&job->ended);
	pthread_mutex_unlock(&job->lock);
	if (!awaited)
		free(job);
	server->invalidations--;
	return NULL;
}

void invalidation_add(struct invalidation **list, uint64_t node)
{
	struct invalidation *job = malloc(sizeof(*job));

	if (job) {
		*job = (struct invalidation){
			.node = node,
			.next = *list,
			.lock = PTHREAD_MUTEX_INITIALIZER,
			.ended = PTHREAD_COND_INITIALIZER,
		};
		*list = job;
	}
}

static bool launch(struct server *server, struct invalidation *job)
{
	job->server = server;
	if (++server->invalidations <= MAX(server->setup.config->max_workers, LEAST_LIMIT) &&
	    thread_start(NULL, "flowfs-inval", invalidate, job) == 0)
		return true;

	server->invalidations--;
	free(job);
	return false;
}

void invalidation_start(struct server *server, struct invalidation **list)
{
	for (struct invalidation *job; (job = *list);) {
		*list = job->next;
		launch(server, job);
	}
}

void invalidate_later(struct server *server, uint64_t node)
{
	struct invalidation *list = NULL;

	invalidation_add(&list, node);
	invalidation_start(server, &list);
}

struct invalidation *invalidation_begin(struct server *server, uint64_t node, off_t offset,
					off_t length)
{
	struct invalidation *job = NULL;

	invalidation_add(&job, node);
	if (!job)
		return NULL;
	job->offset = offset;
	job->length = length;
	job->awaited = true;
	return launch(server, job) ? job : NULL;
}

enum invalidation_state invalidation_wait(struct invalidation *job, int64_t wait_ns)
{
	pthread_mutex_lock(&job->lock);
	if (!job->done)
		thread_wait_until(&job->ended, &job->lock, clock_now_ns() + wait_ns);
	bool done = job->done;
	pid_t tid = job->tid;
	pthread_mutex_unlock(&job->lock);

	if (done)
		return INVALIDATION_DONE;
	return !tid || proc_is_runnable(tid) ? INVALIDATION_RUNNING : INVALIDATION_BLOCKED;
}

void invalidation_leave(struct invalidation *job)
{
	pthread_mutex_lock(&job->lock);
	bool done = job->done;
	job->awaited = false;
	pthread_mutex_unlock(&job->lock);
	if (done)
		free(job);
}
