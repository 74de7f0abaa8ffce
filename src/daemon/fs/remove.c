/* Operations that take a name away: unlink, rmdir and rename. */
#include <fcntl.h>
#include <stdio.h>

#include "daemon/fs/handlers.h"
#include "daemon/fs/leftovers.h"
#include "daemon/fs/pin.h"
#include "daemon/fs/stale.h"

/*
 * A node that loses its name stays reachable only through a descriptor, so we open one first. But
 * that would keep a large file's space taken when the call returns, and on NFS it would leave an
 * .nfs file. Needs the table's lock.
 */
static bool is_worth_holding(const struct fs_request *req, const struct operand *place)
{
	const struct node *victim = place->named;
	unsigned type = victim->identity.type;

	/* Somebody who lost a file between its lookup and its open has only one more try. */
	if (stale_is_retrying(place->node) && req->rq.record.op == OP_RENAME)
		return true;
	if (!leftovers_possible(req->fs, victim))
		return !S_ISREG(type) || !victim->bulky;

	/* We are not told when a FIFO or a device is opened. */
	return !S_ISREG(type) && !S_ISLNK(type) && !(victim->aliases && victim->aliases->next);
}

/* If this fails the name is stale, and the call itself will say what is wrong. */
static void hold(struct fs_request *req, const struct operand *place, struct pin *pin)
{
	if (place->named)
		pin_lasting(req, place->named, pin);
}

static void prepare_victim(struct fs_request *req, const struct operand *place, struct pin *pin)
{
	struct fs *fs = req->fs;

	if (!place->named)
		return;

	nodes_lock(&fs->nodes);
	bool worth = is_worth_holding(req, place);
	nodes_unlock(&fs->nodes);

	if (worth)
		hold(req, place, pin);
	else
		leftovers_avoid(req, place->named);
}

/* Tells lookups that run meanwhile not to trust what they find. Needs the table's lock. */
static void mark_change(const struct fs_request *req, int step)
{
	struct node *parents[] = {req->at.node, req->to.node};

	for (size_t i = 0; i < COUNT_OF(parents) && parents[i]; i++) {
		parents[i]->version++;
		parents[i]->changing += step;
	}
}

static void begin_change(const struct fs_request *req)
{
	nodes_lock(&req->fs->nodes);
	mark_change(req, 1);
	nodes_unlock(&req->fs->nodes);
}

static long end_change(const struct fs_request *req, long result)
{
	struct nodes *nodes = &req->fs->nodes;

	nodes_lock(nodes);
	if (result == 0 && req->rq.record.op == OP_RENAME)
		names_rename(nodes, req->at.node, req->at.name, req->to.node, req->to.name,
			     req->rq.record.flags & RENAME_EXCHANGE);
	else if (result == 0)
		names_remove(nodes, names_find(nodes, req->at.node, req->at.name));
	if (result == 0)
		space_note_removal(req->fs, req->to.node ? req->to.named : req->at.named);
	mark_change(req, -1);
	nodes_unlock(nodes);
	return result;
}

static long handle_remove(struct fs_request *req)
{
	AUTO_UNPIN struct pin dir = PIN_NONE;
	AUTO_UNPIN struct pin victim = PIN_NONE;
	int flags = req->rq.record.op == OP_RMDIR ? AT_REMOVEDIR : 0;

	prepare_victim(req, &req->at, &victim);
	long r = pin_subject(req, &dir);
	if (r == 0)
		r = req_act_as_caller(req);
	if (r < 0)
		return r;

	int64_t since_ns = 0;
	begin_change(req);
	do
		r = backing_unlinkat(req->rq.backing, dir.fd, req->at.name, flags);
	while (r == -ENOTEMPTY && leftovers_await(req, &req->at, dir.fd, &since_ns));
	return end_change(req, r);
}

static long handle_rename(struct fs_request *req)
{
	AUTO_UNPIN struct pin dir = PIN_NONE;
	AUTO_UNPIN struct pin new_dir = PIN_NONE;
	AUTO_UNPIN struct pin source = PIN_NONE;
	AUTO_UNPIN struct pin victim = PIN_NONE;

	hold(req, &req->at, &source);
	if (req->rq.record.flags & RENAME_EXCHANGE || req->to.named == req->at.named)
		hold(req, &req->to, &victim);
	else
		prepare_victim(req, &req->to, &victim);
	long r = pin_subject(req, &dir);
	if (r == 0)
		r = pin_node(req, req->to.node, &new_dir);
	if (r == 0)
		r = req_act_as_caller(req);
	if (r < 0)
		return r;

	int64_t since_ns = 0;
	begin_change(req);
	do
		r = backing_renameat(req->rq.backing, dir.fd, req->at.name, new_dir.fd,
				     req->to.name, req->rq.record.flags);
	while (r == -ENOTEMPTY && leftovers_await(req, &req->to, new_dir.fd, &since_ns));
	return end_change(req, r);
}

static void serve_remove(fuse_req_t fuse, enum op op, fuse_ino_t parent, const char *name)
{
	struct fs_request req;

	req_init(&req, fuse, op, parent, NULL);
	req.at.name = name;
	req_serve(&req, handle_remove);
}

void on_unlink(fuse_req_t fuse, fuse_ino_t parent, const char *name)
{
	serve_remove(fuse, OP_UNLINK, parent, name);
}

void on_rmdir(fuse_req_t fuse, fuse_ino_t parent, const char *name)
{
	serve_remove(fuse, OP_RMDIR, parent, name);
}

void on_rename(fuse_req_t fuse, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
	       const char *new_name, unsigned flags)
{
	struct fs_request req;

	req_init(&req, fuse, OP_RENAME, parent, NULL);
	req.at.name = name;
	req.to = (struct operand){.id = new_parent, .name = new_name};
	if (flags)
		req_set_flags(&req, flags);
	req_serve(&req, handle_rename);
}
