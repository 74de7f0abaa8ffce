#include "serve/invalidate.h"

#include "serve/connection.h"

struct invalidation {
	struct server *server;
	uint64_t node;
	struct invalidation *next;
};

static void *invalidate(void *argument)
{
	AUTO_FREE struct invalidation *job = argument;

	fuse_lowlevel_notify_inval_inode(job->server->setup.session, job->node, 0, 0);
	job->server->invalidations--;
	return NULL;
}

void invalidation_add(struct invalidation **list, uint64_t node)
{
	struct invalidation *job = malloc(sizeof(*job));

	if (job) {
		*job = (struct invalidation){.node = node, .next = *list};
		*list = job;
	}
}

void invalidation_start(struct server *server, struct invalidation **list)
{
	for (struct invalidation *job; (job = *list);) {
		*list = job->next;
		job->server = server;
		if (++server->invalidations > server->setup.config->max_workers ||
		    thread_start(NULL, "flowfs-inval", invalidate, job) < 0) {
			server->invalidations--;
			free(job);
		}
	}
}

void invalidate_later(struct server *server, uint64_t node)
{
	struct invalidation *list = NULL;

	invalidation_add(&list, node);
	invalidation_start(server, &list);
}
