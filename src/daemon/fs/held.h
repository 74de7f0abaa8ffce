/* The locks that one owner was told it holds on one file. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SPAN_END (UINT64_C(1) << 63)
#define WHOLE_FILE ((struct byte_range){0, SPAN_END})

struct byte_range {
	uint64_t start;
	uint64_t end; /* the first byte after it */
};

struct held_lock {
	struct byte_range span;
	short type; /* F_RDLCK or F_WRLCK; F_UNLCK for what lies between held locks */
	int64_t at_ns;
	uint64_t open_flow; /* of the handle that it was asked through */
};

struct held_locks {
	struct held_lock *list; /* in order, and without overlap */
	size_t count;
	size_t room;
};

/* Makes room for so many changes, each of which may cut into a held lock at both of its ends. */
bool held_reserve(struct held_locks *locks, size_t changes);

/* Replaces whatever is in the held lock's span. Needs room, unless it only removes whole held
 * locks. */
void held_set(struct held_locks *locks, const struct held_lock *held);

/* The held lock or the gap with which SPAN begins, cut to fit it. */
struct held_lock held_first(const struct held_locks *locks, struct byte_range span);

bool held_any_through(const struct held_locks *locks, uint64_t open_flow);
