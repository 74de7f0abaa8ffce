/*
 * Has the kernel drop what it caches of a node. Each runs in a thread of its own, because it waits
 * for every page of the file that is in a request.
 */
#pragma once

#include <stdint.h>

struct invalidation;
struct server;

void invalidate_later(struct server *server, uint64_t node);

/* The same in two steps, for one who holds a lock. LIST starts null, and is null again after. */
void invalidation_add(struct invalidation **list, uint64_t node);
void invalidation_start(struct server *server, struct invalidation **list);
