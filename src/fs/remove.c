/* Operations that take a name away: unlink, rmdir and rename. */
#include <fcntl.h>
#include <stdio.h>

#include "fs/handlers.h"
#include "fs/pin.h"

/*
 * A node that loses its name stays reachable only through a descriptor, so we open one first. But
 * holding a regular file would leave an .nfs file in its place on NFS, and would take the freeing
 * of a large file out of the operation that is being measured.
 */
static void prepare_victim(struct call *call, struct node *victim, struct pin *pin)
{
	struct fs *fs = call->fs;

	if (!victim)
		return;

	nodes_lock(&fs->nodes);
	bool hold = !S_ISREG(victim->identity.type) || call->rq.record.op == OP_RENAME ||
		    (fs->volumes.list[victim->identity.volume].local && !victim->bulky);
	if (!hold)
		node_set_fd(&fs->nodes, victim, -1);
	nodes_unlock(&fs->nodes);

	/* If this fails the name is stale, and the call itself will say what is wrong. */
	if (hold)
		pin_lasting(call, victim, pin);
}

/* Tells lookups that run meanwhile not to trust what they find. Needs the table's lock. */
static void mark_change(const struct call *call, int step)
{
	struct node *parents[] = {call->at.node, call->to.node};

	for (size_t i = 0; i < COUNT_OF(parents) && parents[i]; i++) {
		parents[i]->version++;
		parents[i]->changing += step;
	}
}

static void begin_change(const struct call *call)
{
	nodes_lock(&call->fs->nodes);
	mark_change(call, 1);
	nodes_unlock(&call->fs->nodes);
}

static long end_change(const struct call *call, long result)
{
	struct nodes *nodes = &call->fs->nodes;

	nodes_lock(nodes);
	if (result == 0 && call->rq.record.op == OP_RENAME)
		names_rename(nodes, call->at.node, call->at.name, call->to.node, call->to.name,
			     call->rq.record.flags & RENAME_EXCHANGE);
	else if (result == 0)
		names_remove(nodes, names_find(nodes, call->at.node, call->at.name));
	mark_change(call, -1);
	nodes_unlock(nodes);
	return result;
}

static long handle_remove(struct call *call)
{
	AUTO_UNPIN struct pin dir = PIN_NONE;
	AUTO_UNPIN struct pin victim = PIN_NONE;
	int flags = call->rq.record.op == OP_RMDIR ? AT_REMOVEDIR : 0;

	prepare_victim(call, call->at.named, &victim);
	int r = pin_subject(call, &dir);
	if (r == 0)
		r = call_act_as_caller(call);
	if (r < 0)
		return r;

	begin_change(call);
	return end_change(call, backing_unlinkat(call->rq.backing, dir.fd, call->at.name, flags));
}

static long handle_rename(struct call *call)
{
	AUTO_UNPIN struct pin dir = PIN_NONE;
	AUTO_UNPIN struct pin new_dir = PIN_NONE;
	AUTO_UNPIN struct pin source = PIN_NONE;
	AUTO_UNPIN struct pin victim = PIN_NONE;

	prepare_victim(call, call->at.named, &source);
	prepare_victim(call, call->to.named, &victim);
	int r = pin_subject(call, &dir);
	if (r == 0)
		r = pin_node(call, call->to.node, &new_dir);
	if (r == 0)
		r = call_act_as_caller(call);
	if (r < 0)
		return r;

	begin_change(call);
	return end_change(call, backing_renameat(call->rq.backing, dir.fd, call->at.name,
						 new_dir.fd, call->to.name, call->rq.record.flags));
}

static void serve_remove(fuse_req_t fuse, enum op op, fuse_ino_t parent, const char *name)
{
	struct call call;

	call_init(&call, fuse, op, parent, NULL);
	call.at.name = name;
	call_serve(&call, handle_remove);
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
	struct call call;

	call_init(&call, fuse, OP_RENAME, parent, NULL);
	call.at.name = name;
	call.to = (struct operand){.id = new_parent, .name = new_name};
	if (flags)
		call_set_flags(&call, flags);
	call_serve(&call, handle_rename);
}
