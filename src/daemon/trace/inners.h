/* What has been summed within each span that has not ended. It starts zeroed. */
#pragma once

#include "base/hash.h"
#include "flowfs/record.h"

struct inners {
	struct hash_table by_flow;
};

void inners_add(struct inners *inners, uint64_t flow, const struct record_inner *more);
struct record_inner inners_take(struct inners *inners, uint64_t flow);
void inners_free(struct inners *inners);
