/*
 * Room for --max-workers calls at once. A message that finds none waits its turn before it becomes
 * a request, so no deadline runs for it yet. The deadlines of the calls before it bound that wait:
 * once they have all missed theirs, it is refused.
 */
#pragma once

#include "daemon/serve/worker.h"

/* What the calls that take up room are doing. */
struct census {
	unsigned healthy; /* may be expected to return with no other request being served */
	unsigned hung;
};

/* Of those that got their room before BEFORE_NS. */
struct census room_census(struct server *server, int64_t before_ns);

/* The workers, besides the reserve worker, that wait for a lock or are in a call that is not
 * healthy. */
unsigned room_count_stuck(struct server *server);
bool room_reserve_is_stuck(struct server *server);

/* Waits for room for the worker's message, or sets its refusal. It has to leave in both cases. */
void room_enter(struct worker *worker);
void room_leave(struct worker *worker);

/* Takes room whether there is any or not. */
void room_force(struct worker *worker, int64_t now_ns);

/* False if the mount is ending, or if the message's caller was killed, which sets the refusal. */
bool room_is_worth_waiting(struct worker *worker);

/* Until it leaves, the worker may be waiting for the kernel's pages, and so for other requests. */
void room_note_dependence(struct worker *worker);

/* Whether another worker would only join the queue, which the kernel keeps more cheaply. */
bool room_is_crowded(const struct server *server);
