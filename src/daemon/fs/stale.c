#include "daemon/fs/stale.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#include "daemon/fs/pin.h"

static uint32_t now_s(void)
{
	return (uint32_t)(clock_now_ns() / NS_PER_S);
}

bool stale_is_retrying(const struct node *dir)
{
	return dir->stale_s && now_s() - dir->stale_s <= 1;
}

static void ask_server(struct fs_request *req, int dir, const char *name)
{
	int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_FORCE_SYNC;
	struct statx ignored;

	/* NFS would not ask for the type alone, and would write the file back for its times. */
	BACKING_ASIDE(req->rq.backing, statx(dir, name, flags, STATX_MODE, &ignored));
}

/* A directory that has changed voids its cached names. A stale name is looked up again anyhow. */
static void refresh_name(struct fs_request *req, struct node *dir, const char *name)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;

	if (!req->fs->volumes.list[dir->identity.volume].local && pin_node(req, dir, &pin) == 0) {
		ask_server(req, pin.fd, "");
		ask_server(req, pin.fd, name);
	}
}

/* Any directory on the way may be the one that was replaced. */
static void refresh_path(struct fs_request *req, const struct operand *place)
{
	struct nodes *nodes = &req->fs->nodes;
	struct node *node = place->node;
	char name[4 * NAME_MAX + 4];

	if (!node || place->handle)
		return;
	if (place->name)
		refresh_name(req, node, place->name);

	nodes_lock(nodes);
	node->references++;
	while (node->aliases) {
		struct node *parent = node->aliases->parent;

		snprintf(name, sizeof(name), "%s", node->aliases->name);
		if (node == place->node)
			parent->stale_s = now_s();
		parent->references++;
		node_put(nodes, node);
		node = parent;
		nodes_unlock(nodes);
		refresh_name(req, node, name);
		nodes_lock(nodes);
	}
	node_put(nodes, node);
	nodes_unlock(nodes);
}

void stale_refresh(struct fs_request *req)
{
	refresh_path(req, &req->at);
	refresh_path(req, &req->to);
}
