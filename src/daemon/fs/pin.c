#include "daemon/fs/pin.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/proc.h"

/* One step of a reopening: NAME in PARENT should be NODE. */
struct step {
	struct pin parent;
	struct node *parent_node;
	struct node *node; /* holds a reference */
	char name[4 * NAME_MAX + 4];
};

/* Needs the table's lock. */
static bool try_pin(struct fs *fs, struct node *node, struct pin *pin)
{
	struct handle *handle = LIST_FIRST(&node->handles);

	if (node->fd >= 0) {
		node->references++;
		node->pins++;
		node_recache(&fs->nodes, node);
		*pin = (struct pin){.fs = fs, .node = node, .fd = node->fd};
	} else if (handle) {
		handle->references++;
		*pin = (struct pin){.fs = fs, .handle = handle, .fd = handle->fd};
	}
	return node->fd >= 0 || handle;
}

void pin_release(struct pin *pin)
{
	if (pin->node) {
		nodes_lock(&pin->fs->nodes);
		pin->node->pins--;
		node_recache(&pin->fs->nodes, pin->node);
		node_put(&pin->fs->nodes, pin->node);
		nodes_unlock(&pin->fs->nodes);
	}
	handle_put(pin->fs, pin->handle);
	*pin = PIN_NONE;
}

/* Finds the highest ancestor of NODE, or NODE itself, that is closed. Needs the table's lock. */
static int plan_step(struct fs *fs, struct node *node, struct step *step)
{
	for (struct node *at = node; node_has_name(at); at = at->aliases->parent) {
		if (try_pin(fs, at->aliases->parent, &step->parent)) {
			step->parent_node = at->aliases->parent;
			step->node = at;
			at->references++;
			snprintf(step->name, sizeof(step->name), "%s", at->aliases->name);
			return 0;
		}

		/* A hard link's other names may still be good. */
		if (!node_has_name(at->aliases->parent) && node->aliases->next) {
			names_remove(&fs->nodes, node->aliases);
			return -EAGAIN;
		}
	}
	return -ESTALE;
}

/* Never follows a link, so nothing swapped in can lead outside the backing directory. */
static int open_step(struct fs_request *req, const struct step *step)
{
	struct backing *backing = req->rq.backing;

	/* O_DIRECTORY brings back an automount that has expired. */
	int flags = O_PATH | O_NOFOLLOW | O_CLOEXEC |
		    (S_ISDIR(step->node->identity.type) ? O_DIRECTORY : 0);
	AUTO_CLOSE int fd = (int)BACKING_ASIDE(backing, openat(step->parent.fd, step->name, flags));
	if (fd < 0)
		return fd == -ENOENT || fd == -ENOTDIR ? -ESTALE : fd;

	struct identity identity;
	struct stat attributes;
	int r = volumes_recognize(&req->fs->volumes, backing, fd, &identity, &attributes);
	if (r < 0)
		return r;
	return identity_equal(&identity, &step->node->identity) ? take_fd(&fd) : -ESTALE;
}

/* HELD keeps the step's node open, so that a small cache cannot undo our progress. */
static int take_step(struct fs_request *req, struct step *step, struct pin *held)
{
	struct nodes *nodes = &req->fs->nodes;
	int fd = open_step(req, step);

	pin_release(held);
	nodes_lock(nodes);
	if (fd >= 0) {
		node_set_fd(nodes, step->node, fd);
		try_pin(req->fs, step->node, held);
	} else if (fd == -ESTALE && step->node->fd < 0) {
		/* (A rename through the mount opens its node, then notes the new name.) */
		struct alias *alias = names_find(nodes, step->parent_node, step->name);

		if (alias && alias->node == step->node)
			names_remove(nodes, alias);
	}
	node_put(nodes, step->node);
	nodes_unlock(nodes);
	pin_release(&step->parent);
	return fd >= 0 || fd == -ESTALE ? -EAGAIN : fd;
}

static int reopen(struct fs_request *req, struct node *node, struct pin *pin)
{
	AUTO_UNPIN struct pin held = PIN_NONE;
	int r;

	do {
		struct step step = {.parent = PIN_NONE};

		nodes_lock(&req->fs->nodes);
		r = try_pin(req->fs, node, pin) ? 0 : plan_step(req->fs, node, &step);
		nodes_unlock(&req->fs->nodes);
		if (step.node)
			r = take_step(req, &step, &held);
	} while (r == -EAGAIN);
	return r;
}

int pin_node(struct fs_request *req, struct node *node, struct pin *pin)
{
	nodes_lock(&req->fs->nodes);
	bool pinned = try_pin(req->fs, node, pin);
	nodes_unlock(&req->fs->nodes);
	if (pinned)
		return 0;

	/* The caller has reached this node already, perhaps by a way that is closed to it now. */
	int r = req_act_as_daemon(req);
	if (r == 0)
		r = reopen(req, node, pin);
	return r < 0 ? r : req_act_as_caller(req);
}

int pin_lasting(struct fs_request *req, struct node *node, struct pin *pin)
{
	int r = pin_node(req, node, pin);
	if (r < 0 || !pin->handle)
		return r;

	int fd = (int)BACKING_ASIDE(req->rq.backing,
				    open(proc_fd_path(pin->fd).text, O_PATH | O_CLOEXEC));
	if (fd < 0)
		return fd;

	pin_release(pin);
	nodes_lock(&req->fs->nodes);
	node_set_fd(&req->fs->nodes, node, fd);
	try_pin(req->fs, node, pin);
	nodes_unlock(&req->fs->nodes);
	return 0;
}

int pin_subject(struct fs_request *req, struct pin *pin)
{
	if (!req->at.handle)
		return pin_node(req, req->at.node, pin);
	pin->fd = req->at.handle->fd;
	return 0;
}
