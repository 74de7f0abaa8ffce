/*
 * The reserve worker is started with the mount, for the time when no other can be. It
 * serves essential requests, and others while no call hangs, one after the other. They wait for it
 * in the backlog, a file in memory, which takes no address space.
 */
#pragma once

#include "daemon/serve/worker.h"

struct reserve {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct worker *_Atomic worker; /* null unless it runs; the pool's lock keeps it */
	int backlog;
	off_t end;        /* of the backlog; 0 while the reserve worker is free */
	int64_t taken_ns; /* when the reserve worker began its present request */
	atomic_uint owed; /* closes and unlocks in the backlog whose callers have gone on */
	_Atomic int64_t writeback_ns; /* when writeback first joined the backlog; 0 if none has */
	bool dismissed;
};

int reserve_start(struct server *server);
void reserve_dismiss(struct reserve *reserve);
bool reserve_is_free(struct reserve *reserve); /* waits a moment for that */

/* Copies the worker's message for the reserve worker, who answers it unless it is ANSWERED
 * otherwise. */
bool reserve_defer(struct worker *worker, size_t length, bool answered);
