/*
 * The flow that opened each file of the shortcut, by the token that the library gave it. No close
 * comes from a process that exits, so the table has a fixed size, and forgets the least recent.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct open_flow {
	uint64_t token;
	uint64_t flow;   /* 0 if it has none yet */
	bool has_record; /* of its open */
	bool closed;     /* though a copy of its descriptor may be left */
};

struct open_flows {
	struct open_flow *slots;
};

int open_flows_init(struct open_flows *flows);
void open_flows_destroy(struct open_flows *flows);

/* It lasts until the next call. */
struct open_flow *open_flows_get(struct open_flows *flows, uint64_t token);
