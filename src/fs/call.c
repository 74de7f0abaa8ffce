#include "fs/call.h"

#include "fs/lock.h"

struct handle *call_handle_of(const struct fuse_file_info *file)
{
	return file ? (struct handle *)(uintptr_t)file->fh
		    : NULL; // NOLINT(performance-no-int-to-ptr)
}

void call_init(struct call *call, fuse_req_t fuse, enum op op, fuse_ino_t node,
	       const struct fuse_file_info *file)
{
	*call = (struct call){
		.fs = fuse_req_userdata(fuse),
		.fuse = fuse,
		.at = {.id = node, .handle = call_handle_of(file)},
		.on_open_file = file != NULL,
	};
	request_init(&call->rq, op);
	call->rq.cautious = file != NULL;
	call->umask = fuse_req_ctx(fuse)->umask;
}

mode_t call_creation_mode(struct call *call)
{
	return backing_apply_umask(call->rq.backing, call->rq.record.mode, call->umask);
}

int call_act_as_daemon(struct call *call)
{
	struct creds daemon = creds_of_daemon();

	return call->fs->config->allow_other ? request_act_as(&call->rq, &daemon) : 0;
}

int call_act_as_caller(struct call *call)
{
	return call->fs->config->allow_other ? request_act_as(&call->rq, &call->creds) : 0;
}

/* Read anew for each request that checks a permission, since a caller can drop groups at will. */
static int learn_creds(struct call *call)
{
	const struct fuse_in_header *header = call->rq.header;
	const struct handle *handle = call->at.handle;

	if (call->on_open_file && (call->rq.for_opener || handle->creds.uid == header->uid))
		return creds_copy(&call->creds, &handle->creds);
	return creds_of_thread(&call->creds, (pid_t)header->pid, header->uid, header->gid);
}

static long step_handle(struct request *rq)
{
	struct call *call = CONTAINER_OF(rq, struct call, rq);

	if (!call->at.node || (call->to.id && !call->to.node))
		return -ESTALE;
	if (call->fs->config->allow_other) {
		int r = learn_creds(call);
		if (r == 0)
			r = call_act_as_caller(call);
		if (r < 0)
			return r;
	}
	return call->handler(call);
}

static void drop_operands(struct call *call)
{
	struct nodes *nodes = &call->fs->nodes;

	/* A handle keeps its node, so reads and writes need no second turn at the lock. */
	if (!call->at.handle) {
		nodes_lock(nodes);
		node_put(nodes, call->at.node);
		node_put(nodes, call->at.named);
		node_put(nodes, call->to.node);
		node_put(nodes, call->to.named);
		nodes_unlock(nodes);
	}
	locks_put_owner(call->fs, call->locker);
	handle_put(call->fs, call->at.handle);
	handle_put(call->fs, call->to.handle);
	creds_free(&call->creds);
}

/* A lock may have to be given back, so its request holds on until the answer is settled. */
static bool holds_on(const struct call *call)
{
	return call->rq.record.op == OP_SETLK || call->rq.record.op == OP_FLOCK;
}

static void step_finish(struct request *rq)
{
	struct call *call = CONTAINER_OF(rq, struct call, rq);

	if (!holds_on(call))
		drop_operands(call);
}

static void take_back_results(struct call *call)
{
	struct fs *fs = call->fs;

	if (call->opened) {
		handle_retire(fs, call->opened);
		handle_put(fs, call->opened);
	}
	if (call->entry) {
		nodes_lock(&fs->nodes);
		node_forget(&fs->nodes, call->entry, 1);
		nodes_unlock(&fs->nodes);
	}
}

static void step_answer(struct request *rq, long result)
{
	struct call *call = CONTAINER_OF(rq, struct call, rq);

	if (result < 0)
		take_back_results(call);
	call_answer(call, result);
	if (holds_on(call))
		drop_operands(call);
}

static void step_undo(struct request *rq, long result)
{
	struct call *call = CONTAINER_OF(rq, struct call, rq);

	fuse_reply_none(call->fuse);
	take_back_results(call);
	if (holds_on(call)) {
		if (result == 0)
			locks_undo(call);
		drop_operands(call);
	}
}

/* Takes the operand's references, and returns its path. Needs the table's lock. */
static const char *resolve(struct call *call, struct operand *operand, char *buffer)
{
	struct nodes *nodes = &call->fs->nodes;
	struct handle *handle = operand->handle;

	if (handle) {
		handle->references++;
		operand->node = handle->node;
		return names_path(handle->node, handle->alias, NULL, buffer);
	}

	struct node *node = operand->node = nodes_find(nodes, operand->id);
	if (!node)
		return NULL;
	node->references++;
	operand->version = node->changing ? node->version - 1 : node->version;

	if (operand->name && op_table[call->rq.record.op].changes == CHANGES_PARENT) {
		struct alias *alias = names_find(nodes, node, operand->name);

		operand->named = alias ? alias->node : NULL;
		if (alias)
			alias->node->references++;
	}
	return names_path(node, NULL, operand->name, buffer);
}

static void claim_operand(struct claim *claim, const struct operand *operand)
{
	if (operand->node)
		claim->nodes[claim->count++] = operand->node->id;
	if (operand->named)
		claim->nodes[claim->count++] = operand->named->id;
}

static void stake_claim(struct call *call)
{
	struct request *rq = &call->rq;
	enum changes changes = op_table[rq->record.op].changes;

	if (changes == CHANGES_NOTHING || (changes == CHANGES_BY_ARGUMENT && !call->changes))
		return;
	if (changes != CHANGES_TARGET)
		claim_operand(&rq->claim, &call->at);
	claim_operand(&rq->claim, &call->to);

	if (changes != CHANGES_PARENT && call->fs->config->cache != CACHE_NONE &&
	    !rq->record.writeback)
		rq->cached_node = changes == CHANGES_TARGET ? call->to.id : call->at.id;
}

void call_serve(struct call *call, long (*handler)(struct call *call))
{
	static const struct request_steps steps = {step_handle, step_finish, step_answer,
						   step_undo};
	struct request *rq = &call->rq;

	nodes_lock(&call->fs->nodes);
	rq->record.path = resolve(call, &call->at, rq->paths[0]);
	if (call->to.id)
		rq->record.new_path = resolve(call, &call->to, rq->paths[1]);

	const struct node *node = call->at.node;
	rq->record.deleted = node && !call->at.name && node->aliases && node->aliases->gone;
	stake_claim(call);
	nodes_unlock(&call->fs->nodes);

	if (call->at.handle) {
		rq->opener = &call->at.handle->opener;
		rq->record.open_flow = call->at.handle->flow;
	}
	call->handler = handler;
	request_serve(rq, &steps);
}
