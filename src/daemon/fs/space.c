#include "daemon/fs/space.h"

#include "daemon/fs/fs_request.h"

#define LAG_NS (100 * NS_PER_MS) /* a file that stays for longer is still in use */
#define POLL_NS (NS_PER_MS / 20)

void space_note_removal(struct fs *fs, const struct node *node)
{
	struct removals *removals = &fs->removals;

	if (node && !node_has_name(node))
		removals->recent[removals->count++ % COUNT_OF(removals->recent)] =
			(struct removal){node->id, clock_now_ns()};
}

bool space_await(struct fs *fs)
{
	nodes_lock(&fs->nodes);
	struct removals removals = fs->removals;
	nodes_unlock(&fs->nodes);

	int64_t began_ns = clock_now_ns();
	bool any = false;

	for (size_t i = 0; i < MIN(removals.count, COUNT_OF(removals.recent)); i++) {
		const struct removal *removal = &removals.recent[i];

		any |= began_ns < removal->at_ns + LAG_NS;
		for (; clock_now_ns() < removal->at_ns + LAG_NS; clock_sleep_ns(POLL_NS)) {
			nodes_lock(&fs->nodes);
			bool is_held = nodes_find(&fs->nodes, removal->node) != NULL;
			nodes_unlock(&fs->nodes);
			if (!is_held)
				break;
		}
	}
	closer_settle(&fs->closer);
	return any;
}
