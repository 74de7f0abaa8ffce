/* Which bytes of a file were read, in a fixed space. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct byte_range {
	int64_t start;
	int64_t end;
};

/* Starts zeroed. */
struct extents {
	struct byte_range only;    /* all that most files need */
	struct byte_range *ranges; /* in its place, in order and apart */
	uint8_t count;
	bool is_rough; /* it ran out of room, and took the narrowest gaps for read */
};

void extents_free(struct extents *extents);
int extents_add(struct extents *extents, struct byte_range range);
int extents_merge(struct extents *into, const struct extents *from);

/* Never too few. */
uint64_t extents_bytes(const struct extents *extents);
