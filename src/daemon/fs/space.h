/*
 * Gives a program the space of a file that it has just removed.
 *
 * We may still hold such a file when the call returns: the kernel says only later that it was
 * closed, or that no O_PATH descriptor refers to it. So whoever finds the store full, or asks how
 * full it is, first waits for that.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct fs;
struct node;

/* The latest files that were removed, or closed with no name. Under the node table's lock. */
struct removals {
	struct removal {
		uint64_t node;
		int64_t at_ns;
	} recent[16];
	size_t count;
};

/* Does nothing for a file that still has a name. Needs the table's lock. NODE may be null. */
void space_note_removal(struct fs *fs, const struct node *node);

/* Returns whether any file was removed so lately that its space may just have come free. */
bool space_await(struct fs *fs);
