#include "analysis/peers.h"

#include <stdlib.h>

struct peers {
	int64_t origin_us;
};

struct peers *peers_new(int64_t origin_us)
{
	struct peers *peers = calloc(1, sizeof(*peers));

	if (peers)
		peers->origin_us = origin_us;
	return peers;
}

void peers_free(struct peers *peers)
{
	free(peers);
}

int peers_add(struct peers *peers, const struct entry *entry, const struct mount_traits *mount)
{
	(void)peers, (void)entry, (void)mount;
	return 0;
}

int peers_merge(struct peers *into, struct peers *from)
{
	(void)into, (void)from;
	return 0;
}
