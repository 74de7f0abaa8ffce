/*
 * Has the kernel drop what it caches of a node. Each runs in a thread of its own, because it waits
 * for every page of the file that is in a request.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct invalidation;
struct server;

void invalidate_later(struct server *server, uint64_t node);

/* The same in two steps, for one who holds a lock. LIST starts null, and is null again after. */
void invalidation_add(struct invalidation **list, uint64_t node);
void invalidation_start(struct server *server, struct invalidation **list);

/* Drops only some pages. Its starter must leave it. Null if it cannot be started. */
struct invalidation *invalidation_begin(struct server *server, uint64_t node, off_t offset,
					off_t length);

enum invalidation_state {
	INVALIDATION_RUNNING,
	INVALIDATION_BLOCKED, /* by a page's lock, or by its writeback */
	INVALIDATION_DONE,
};

enum invalidation_state invalidation_wait(struct invalidation *job, int64_t wait_ns);

/* If it is not done, it goes on alone. */
void invalidation_leave(struct invalidation *job);
