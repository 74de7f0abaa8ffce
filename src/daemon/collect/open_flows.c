#include "daemon/collect/open_flows.h"

#include <string.h>

#include "base/util.h"

#define SETS 4096
#define WAYS 8

int open_flows_init(struct open_flows *flows)
{
	flows->slots = calloc((size_t)SETS * WAYS, sizeof(*flows->slots));
	return flows->slots ? 0 : -ENOMEM;
}

void open_flows_destroy(struct open_flows *flows)
{
	free(flows->slots);
}

/* Each set has its most recent first. A closed file makes way before one that is open. */
struct open_flow *open_flows_get(struct open_flows *flows, uint64_t token)
{
	struct open_flow *set = &flows->slots[token / 2 % SETS * WAYS];
	unsigned way = 0, victim = WAYS - 1;

	for (; way < WAYS && set[way].token != token; way++)
		victim = set[way].closed || !set[way].token ? way : victim;
	if (way == 0)
		return set;

	struct open_flow found = way < WAYS ? set[way] : (struct open_flow){.token = token};
	memmove(set + 1, set, (way < WAYS ? way : victim) * sizeof(*set));
	*set = found;
	return set;
}
