/*
 * From a capture to the addresses of its frames, by the objects' own tables.
 *
 * /proc gives only the stack pointer and the instruction's. Code with a frame pointer needs that
 * too, and so the stack is searched for it: for a return address that follows a call which can have
 * led here, and from which the rest of the stack unwinds to its end.
 */
#pragma once

#include "daemon/stack/objects.h"

#define WALK_FRAMES 256

struct frame {
	const struct region *region;
	struct object *object; /* null if it could not be read */
	uint64_t address; /* within the instruction; without an object, its place in the file */
	bool is_vague;    /* only its function is known */
};

struct walk {
	struct objects *objects;
	struct capture *capture;
	struct frame frames[WALK_FRAMES];
	unsigned count;
	unsigned sure; /* of those; the others are on trial */
	char note[STACK_NOTE_MAX];
};

void unwind(struct walk *walk, struct objects *objects, struct capture *capture);
