#include "analysis/reader/flows.h"

#include <errno.h>

int flows_add(struct intern *flows, uint64_t mount, uint64_t flow)
{
	uint64_t key[] = {mount, flow / BLOCK_FLOWS};
	struct flow_block *block = intern_get(flows, key, sizeof(key));

	if (!block)
		return -ENOMEM;

	uint64_t *word = &block->words[flow % BLOCK_FLOWS / 64];
	bool is_new = !(*word >> (flow % 64) & 1);
	*word |= UINT64_C(1) << (flow % 64);
	return is_new;
}

bool flows_have(const struct intern *flows, uint64_t mount, uint64_t flow)
{
	/* A table notes its latest find, so the search is made in a copy of its head. */
	struct intern head = *flows;
	uint64_t key[] = {mount, flow / BLOCK_FLOWS};
	const struct flow_block *block = intern_find(&head, key, sizeof(key));

	return block && (block->words[flow % BLOCK_FLOWS / 64] >> (flow % 64) & 1);
}
