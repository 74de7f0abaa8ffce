/* Operations that take a name away: unlink, rmdir and rename. */
#include <fcntl.h>
#include <stdio.h>

#include "fs/handlers.h"
#include "fs/leftovers.h"
#include "fs/pin.h"
#include "fs/stale.h"

/*
 * A node that loses its name stays reachable only through a descriptor, so we open one first. But
 * that would take the freeing of a large file out of the operation that is being measured, and on
 * NFS it would leave an .nfs file. Needs the table's lock.
 */
static bool is_worth_holding(const struct call *call, const struct operand *place)
{
	const struct node *victim = place->named;
	unsigned type = victim->identity.type;

	if (!leftovers_possible(call->fs, victim))
		return !S_ISREG(type) || call->rq.record.op == OP_RENAME || !victim->bulky;

	/* Somebody who lost a file between its lookup and its open has only one more try. */
	if (stale_is_retrying(place->node) && call->rq.record.op == OP_RENAME)
		return true;

	/* We are not told when a FIFO or a device is opened. */
	return !S_ISREG(type) && !S_ISLNK(type) && !(victim->aliases && victim->aliases->next);
}

/* If this fails the name is stale, and the call itself will say what is wrong. */
static void hold(struct call *call, const struct operand *place, struct pin *pin)
{
	if (place->named)
		pin_lasting(call, place->named, pin);
}

static void prepare_victim(struct call *call, const struct operand *place, struct pin *pin)
{
	struct fs *fs = call->fs;

	if (!place->named)
		return;

	nodes_lock(&fs->nodes);
	bool worth = is_worth_holding(call, place);
	if (!worth)
		node_set_fd(&fs->nodes, place->named, -1);
	nodes_unlock(&fs->nodes);

	if (worth)
		hold(call, place, pin);
	else if (leftovers_possible(fs, place->named))
		leftovers_avoid(call, place->named);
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

	prepare_victim(call, &call->at, &victim);
	long r = pin_subject(call, &dir);
	if (r == 0)
		r = call_act_as_caller(call);
	if (r < 0)
		return r;

	int64_t since_ns = 0;
	begin_change(call);
	do
		r = backing_unlinkat(call->rq.backing, dir.fd, call->at.name, flags);
	while (r == -ENOTEMPTY && leftovers_await(call, &call->at, dir.fd, &since_ns));
	return end_change(call, r);
}

static long handle_rename(struct call *call)
{
	AUTO_UNPIN struct pin dir = PIN_NONE;
	AUTO_UNPIN struct pin new_dir = PIN_NONE;
	AUTO_UNPIN struct pin source = PIN_NONE;
	AUTO_UNPIN struct pin victim = PIN_NONE;

	hold(call, &call->at, &source);
	if (call->rq.record.flags & RENAME_EXCHANGE || call->to.named == call->at.named)
		hold(call, &call->to, &victim);
	else
		prepare_victim(call, &call->to, &victim);
	long r = pin_subject(call, &dir);
	if (r == 0)
		r = pin_node(call, call->to.node, &new_dir);
	if (r == 0)
		r = call_act_as_caller(call);
	if (r < 0)
		return r;

	int64_t since_ns = 0;
	begin_change(call);
	do
		r = backing_renameat(call->rq.backing, dir.fd, call->at.name, new_dir.fd,
				     call->to.name, call->rq.record.flags);
	while (r == -ENOTEMPTY && leftovers_await(call, &call->to, new_dir.fd, &since_ns));
	return end_change(call, r);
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
