/* A set of the flows of several mounts. Flows are nearly dense, so it is a table of bitmaps. */
#pragma once

#include <stdbool.h>

#include "base/intern.h"

#define BLOCK_FLOWS 2048

struct flow_block {
	uint64_t words[BLOCK_FLOWS / 64];
};

#define FLOWS_EMPTY INTERN_OF(struct flow_block)

/* Returns 1 if the flow is new, 0 if it is not, or -ENOMEM. */
int flows_add(struct intern *flows, uint64_t mount, uint64_t flow);

/* Threads may ask at once. */
bool flows_have(const struct intern *flows, uint64_t mount, uint64_t flow);
