/*
 * One owner's lock calls on the same bytes go to the store one at a time. A turn lasts until the
 * call is answered or undone, so whoever has it knows what the owner holds there. A call steps
 * aside while it waits for a lock.
 */
#pragma once

#include <sys/queue.h>

#include "daemon/fs/held.h"
#include "daemon/serve/request.h"

struct turn {
	struct request *rq; /* or null */
	struct byte_range span;
	bool begun;

	/* Under the lock of the turns. */
	bool aside;
	bool overtaken;
	LIST_ENTRY(turn) link;
};

struct turns {
	pthread_mutex_t lock; /* never held across a call */
	pthread_cond_t changed;
	LIST_HEAD(, turn) begun;
	size_t count;
	struct held_locks locks_held; /* with room for a change by each turn */
};

/*
 * An unlock waits for as long as it takes. Any other call fails once it should stop, and is refused
 * behind a hung one. Both fail with -ENOLCK without memory, except to unlock the whole file.
 */
int turn_begin(struct turns *turns, struct turn *turn, bool unlock);
void turn_end(struct turns *turns, struct turn *turn); /* begun or not */

void turn_step_aside(struct turns *turns, struct turn *turn);

/* Waits to have the turn again. Returns whether another call had it meanwhile. */
bool turn_resume(struct turns *turns, struct turn *turn);

bool turns_hold_any(struct turns *turns, struct byte_range span);

/* grants_first() and grants_set(), for bytes whose turn one has. */
struct held_lock turns_first_held(struct turns *turns, struct byte_range span);
void turns_set_held(struct turns *turns, const struct held_lock *held);
