#include "fs/call.h"

#include <string.h>

#include "fs/leftovers.h"
#include "fs/lock.h"
#include "fs/pages.h"
#include "fs/stale.h"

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

static int step_queue(struct request *rq)
{
	struct call *call = CONTAINER_OF(rq, struct call, rq);

	return call->access.contents ? access_enter(call) : 0;
}

static bool tells_attributes(enum op op)
{
	return op == OP_STAT || op == OP_CHMOD || op == OP_CHOWN || op == OP_UTIMENS;
}

static long run_handler(struct call *call)
{
	if (call->access.contents) {
		int r = pages_prepare(call);
		return r < 0 ? r : pages_reconcile(call, call->handler(call));
	}
	if (call->rq.record.op == OP_RELEASE && leftovers_possible(call->fs, call->at.node))
		return leftovers_release(call);

	long r = call->handler(call);
	if (call->rq.record.op == OP_CLOSE)
		call->at.handle->flushed_ns = clock_now_ns();
	if (r >= 0 && (call->entry || tells_attributes(call->rq.record.op)))
		pages_note_size(call);
	return r;
}

static long step_handle(struct request *rq)
{
	struct call *call = CONTAINER_OF(rq, struct call, rq);

	if (!call->at.node || (call->to.id && !call->to.node))
		return -ESTALE;
	if (call->access.kind != ACCESS_NONE && !call->access.contents)
		return -ENOMEM;
	if (call->fs->config->allow_other) {
		int r = learn_creds(call);
		if (r == 0)
			r = call_act_as_caller(call);
		if (r < 0)
			return r;
	}

	long r = run_handler(call);
	if (r == -ESTALE)
		stale_refresh(call);
	return r;
}

/* Between its answer and the next request, no deadline watches a worker. */
enum haste {
	MAY_WAIT,
	PROMPTLY,
};

static void unlock_nodes(struct fs *fs, enum haste haste)
{
	if (haste == PROMPTLY)
		nodes_unlock_promptly(&fs->nodes, &fs->closer);
	else
		nodes_unlock(&fs->nodes);
}

static void put_handle(struct fs *fs, struct handle *handle, enum haste haste)
{
	(haste == PROMPTLY ? handle_put_promptly : handle_put)(fs, handle);
}

static void drop_operands(struct call *call, enum haste haste)
{
	struct nodes *nodes = &call->fs->nodes;

	access_leave(&call->access);

	/* A handle keeps its node, so reads and writes need no second turn at the lock. */
	if (!call->at.handle) {
		nodes_lock(nodes);
		if (call->access.contents)
			contents_put(call->fs, call->at.node);
		node_put(nodes, call->at.node);
		node_put(nodes, call->at.named);
		node_put(nodes, call->to.node);
		node_put(nodes, call->to.named);
		unlock_nodes(call->fs, haste);
	}
	locks_put_owner(call->fs, call->locker);
	put_handle(call->fs, call->at.handle, haste);
	put_handle(call->fs, call->to.handle, haste);
	creds_free(&call->creds);
}

static bool has_truncated(const struct call *call)
{
	return call->access.kind == ACCESS_TRUNCATION && call->access.landed;
}

static bool is_locking(const struct call *call)
{
	return call->rq.record.op == OP_SETLK || call->rq.record.op == OP_FLOCK;
}

/* Whether there is more to do once it is settled who answers. */
static bool holds_on(const struct call *call)
{
	return is_locking(call) || has_truncated(call);
}

static void step_finish(struct request *rq)
{
	struct call *call = CONTAINER_OF(rq, struct call, rq);

	if (!holds_on(call))
		drop_operands(call, MAY_WAIT);
}

static void take_back_results(struct call *call, enum haste haste)
{
	struct fs *fs = call->fs;

	if (call->opened) {
		handle_retire(fs, call->opened);
		put_handle(fs, call->opened, haste);
	}
	if (call->entry) {
		nodes_lock(&fs->nodes);
		node_forget(&fs->nodes, call->entry, 1);
		unlock_nodes(fs, haste);
	}
}

static void step_answer(struct request *rq, long result)
{
	struct call *call = CONTAINER_OF(rq, struct call, rq);

	if (result < 0)
		take_back_results(call, PROMPTLY);
	else if (has_truncated(call))
		pages_note_truncation(call, false);
	if (is_locking(call))
		locks_confirm(call, result);
	call_answer(call, result);
	if (holds_on(call))
		drop_operands(call, PROMPTLY);
}

static void step_undo(struct request *rq, long result)
{
	struct call *call = CONTAINER_OF(rq, struct call, rq);

	(void)result;
	fuse_reply_none(call->fuse);
	take_back_results(call, MAY_WAIT);
	if (has_truncated(call))
		pages_note_truncation(call, true);
	if (is_locking(call))
		locks_undo(call);
	if (holds_on(call))
		drop_operands(call, MAY_WAIT);
}

/* Takes the operand's references, and returns its path. Needs the table's lock. */
static const char *resolve(struct call *call, struct operand *operand, char *buffer)
{
	struct nodes *nodes = &call->fs->nodes;
	struct handle *handle = operand->handle;

	if (handle) {
		handle->references++;
		operand->node = handle->node;
		return names_path(nodes, handle->node, handle->alias, NULL, buffer);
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
	return names_path(nodes, node, NULL, operand->name, buffer);
}

static void claim_operand(struct claim *claim, const struct operand *operand, bool changed)
{
	if (operand->node)
		claim_add(claim, operand->node->id, changed);
	if (operand->named)
		claim_add(claim, operand->named->id, changed);
}

static uint64_t sign(const struct call *call)
{
	const struct record_request *record = &call->rq.record;
	uint64_t signature = hash_mix(hash_mix(record->op, call->at.id), record->offset);
	const char *name = call->at.name ? call->at.name : record->xattr;

	return name ? hash_bytes(signature, name, strlen(name)) : signature;
}

static void stake_claim(struct call *call)
{
	struct request *rq = &call->rq;
	enum changes changes = op_table[rq->record.op].changes;
	bool changing = changes == CHANGES_BY_ARGUMENT ? call->changes : changes != CHANGES_NOTHING;

	/* The kernel queues nobody behind a lock, and a wait for one that times out is no hang. */
	if (op_table[rq->record.op].category == CATEGORY_LOCK)
		return;

	rq->claim.signature = sign(call);
	claim_operand(&rq->claim, &call->at, changing && changes != CHANGES_TARGET);
	claim_operand(&rq->claim, &call->to, changing);
	if (rq->record.op == OP_RENAME && call->at.id != call->to.id)
		claim_add(&rq->claim, RENAME_QUEUE, false);

	if (changing && changes != CHANGES_PARENT && call->fs->config->cache != CACHE_NONE &&
	    !rq->record.writeback)
		rq->cached_node = changes == CHANGES_TARGET ? call->to.id : call->at.id;
}

/* Needs the table's lock. */
static struct contents *find_contents(const struct call *call)
{
	const struct operand *file = call->to.id ? &call->to : &call->at;

	if (call->access.kind == ACCESS_NONE || !file->node)
		return NULL;
	return file->handle ? file->handle->contents : contents_hold(file->node);
}

void call_serve(struct call *call, long (*handler)(struct call *call))
{
	static const struct request_steps steps = {step_queue, step_handle, step_finish,
						   step_answer, step_undo};
	struct request *rq = &call->rq;

	nodes_lock(&call->fs->nodes);
	rq->record.path = resolve(call, &call->at, rq->paths[0]);
	if (call->to.id)
		rq->record.new_path = resolve(call, &call->to, rq->paths[1]);

	const struct node *node = call->at.node;
	rq->record.deleted = node && !call->at.name && node->aliases && node->aliases->gone;
	stake_claim(call);
	call->access.contents = find_contents(call);
	nodes_unlock(&call->fs->nodes);

	if (call->at.handle) {
		rq->opener = &call->at.handle->opener;
		rq->record.open_flow = call->at.handle->flow;
	}
	call->handler = handler;
	request_serve(rq, &steps);
}
