#include "daemon/fs/fs_request.h"

#include "daemon/fs/late_error.h"
#include "daemon/fs/leftovers.h"
#include "daemon/fs/lfs.h"
#include "daemon/fs/lock.h"
#include "daemon/fs/pages.h"
#include "daemon/fs/size.h"
#include "daemon/fs/stale.h"

struct handle *req_handle_of(const struct fuse_file_info *file)
{
	return file ? (struct handle *)(uintptr_t)file->fh
		    : NULL; // NOLINT(performance-no-int-to-ptr)
}

void req_init(struct fs_request *req, fuse_req_t fuse, enum op op, fuse_ino_t node,
	      const struct fuse_file_info *file)
{
	*req = (struct fs_request){
		.fs = fuse_req_userdata(fuse),
		.fuse = fuse,
		.at = {.id = node, .handle = req_handle_of(file)},
		.on_open_file = file != NULL,
	};
	request_init(&req->rq, op);
	req->rq.cautious = file != NULL;
	req->umask = fuse_req_ctx(fuse)->umask;
}

mode_t req_creation_mode(struct fs_request *req)
{
	return backing_apply_umask(req->rq.backing, req->rq.record.mode, req->umask);
}

int req_act_as_daemon(struct fs_request *req)
{
	struct creds daemon = creds_of_daemon();

	return req->fs->config->allow_other ? request_act_as(&req->rq, &daemon) : 0;
}

int req_act_as_caller(struct fs_request *req)
{
	return req->fs->config->allow_other ? request_act_as(&req->rq, &req->creds) : 0;
}

/* Read anew for each request that checks a permission, since a caller can drop groups at will. */
static int learn_creds(struct fs_request *req)
{
	const struct fuse_in_header *header = req->rq.header;
	const struct handle *handle = req->at.handle;

	if (req->on_open_file && (req->rq.for_opener || handle->creds.uid == header->uid))
		return creds_copy(&req->creds, &handle->creds);
	return creds_of_thread(&req->creds, (pid_t)header->pid, header->uid, header->gid);
}

static int step_queue(struct request *rq)
{
	struct fs_request *req = CONTAINER_OF(rq, struct fs_request, rq);

	return req->access.contents ? access_enter(req) : 0;
}

static bool tells_attributes(enum op op)
{
	return op == OP_STAT || op == OP_CHMOD || op == OP_CHOWN || op == OP_UTIMENS;
}

/* The error of a close or an fsync is about earlier calls, and a second try would hide it. */
static long run_with_space(struct fs_request *req)
{
	enum op op = req->rq.record.op;

	if (op == OP_STATFS)
		space_await(req->fs);

	long r = req->handler(req);
	if ((r == -ENOSPC || r == -EDQUOT) && op_table[op].changes != CHANGES_NOTHING &&
	    !req->rq.record.writeback && space_await(req->fs) && !req->rq.abandoned)
		r = req->handler(req);
	return r;
}

static long run_handler(struct fs_request *req)
{
	if (req->access.contents) {
		int r = pages_prepare(req);
		return r < 0 ? r : pages_reconcile(req, run_with_space(req));
	}
	if (req->rq.record.op == OP_RELEASE && leftovers_possible(req->fs, req->at.node))
		return leftovers_release(req);

	long r = run_with_space(req);
	if (req->rq.record.op == OP_CLOSE)
		req->at.handle->flushed_ns = clock_now_ns();
	if (r >= 0 && (req->entry || tells_attributes(req->rq.record.op))) {
		pages_note_size(req);
		size_note(req);
	}
	return r;
}

static long run_with_ids(struct fs_request *req)
{
	return ids_serve(req, run_handler);
}

/* io_uring hands most calls on names and attributes to a helper, which costs two switches. */
static bool wants_quick_metadata(const struct config *config)
{
	return config->cache == CACHE_PATHS && config->engine == ENGINE_AUTO;
}

static long step_handle(struct request *rq)
{
	struct fs_request *req = CONTAINER_OF(rq, struct fs_request, rq);

	rq->backing->data_only = wants_quick_metadata(req->fs->config);
	if (!req->at.node || (req->to.id && !req->to.node))
		return -ESTALE;
	if (req->access.kind != ACCESS_NONE && !req->access.contents)
		return -ENOMEM;
	lfs_explain_command(req);
	if (req->fs->config->allow_other) {
		int r = learn_creds(req);
		if (r == 0)
			r = req_act_as_caller(req);
		if (r < 0)
			return r;
	}

	long r = mpi_io_serve(req, run_with_ids);
	if (r == -ESTALE)
		stale_refresh(req);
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

static void drop_operands(struct fs_request *req, enum haste haste)
{
	struct nodes *nodes = &req->fs->nodes;

	access_leave(&req->access);
	if (req->is_syncing)
		req->at.handle->syncing = false;

	/* A handle keeps its node, so reads and writes need no second turn at the lock. */
	if (!req->at.handle) {
		nodes_lock(nodes);
		if (req->access.contents)
			contents_put(req->fs, req->at.node);
		node_put(nodes, req->at.node);
		node_put(nodes, req->at.named);
		node_put(nodes, req->to.node);
		node_put(nodes, req->to.named);
		unlock_nodes(req->fs, haste);
	}
	locks_put_owner(req->fs, req->locker);
	put_handle(req->fs, req->at.handle, haste);
	put_handle(req->fs, req->to.handle, haste);
	creds_free(&req->creds);
}

static bool has_truncated(const struct fs_request *req)
{
	return req->access.kind == ACCESS_TRUNCATION && req->access.landed;
}

static bool is_locking(const struct fs_request *req)
{
	return req->rq.record.op == OP_SETLK || req->rq.record.op == OP_FLOCK;
}

/* Whether there is more to do once it is settled who answers. */
static bool holds_on(const struct fs_request *req)
{
	return is_locking(req) || has_truncated(req) || req->may_fail_late;
}

static void step_finish(struct request *rq, long result)
{
	struct fs_request *req = CONTAINER_OF(rq, struct fs_request, rq);

	req->may_fail_late = late_error_is_possible(req, result);
	if (!holds_on(req))
		drop_operands(req, MAY_WAIT);
}

static void take_back_results(struct fs_request *req, enum haste haste)
{
	struct fs *fs = req->fs;

	if (req->opened) {
		handle_retire(fs, req->opened);
		put_handle(fs, req->opened, haste);
	}
	if (req->entry) {
		nodes_lock(&fs->nodes);
		node_forget(&fs->nodes, req->entry, 1);
		unlock_nodes(fs, haste);
	}
}

static void step_answer(struct request *rq, long result)
{
	struct fs_request *req = CONTAINER_OF(rq, struct fs_request, rq);

	if (result < 0)
		take_back_results(req, PROMPTLY);
	else if (has_truncated(req))
		pages_note_truncation(req, false);
	if (is_locking(req))
		locks_confirm(req, result);
	req_answer(req, result);
	if (holds_on(req))
		drop_operands(req, PROMPTLY);
}

static void step_undo(struct request *rq, long result)
{
	struct fs_request *req = CONTAINER_OF(rq, struct fs_request, rq);

	fuse_reply_none(req->fuse);
	if (req->may_fail_late)
		late_error_keep(req, result);
	take_back_results(req, MAY_WAIT);
	if (has_truncated(req))
		pages_note_truncation(req, true);
	if (is_locking(req))
		locks_undo(req);
	if (holds_on(req))
		drop_operands(req, MAY_WAIT);
}

/* Takes the operand's references, and returns its path. Needs the table's lock. */
static const char *resolve(struct fs_request *req, struct operand *operand, char *buffer)
{
	struct nodes *nodes = &req->fs->nodes;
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

	if (operand->name && op_table[req->rq.record.op].changes == CHANGES_PARENT) {
		struct alias *alias = names_find(nodes, node, operand->name);

		operand->named = alias ? alias->node : NULL;
		if (alias)
			alias->node->references++;
	}
	return names_path(nodes, node, NULL, operand->name, buffer);
}

/* Needs the table's lock. */
static struct contents *find_contents(const struct fs_request *req)
{
	const struct operand *file = req->to.id ? &req->to : &req->at;

	if (req->access.kind == ACCESS_NONE || !file->node)
		return NULL;
	return file->handle ? file->handle->contents : contents_hold(file->node);
}

void req_serve(struct fs_request *req, long (*handler)(struct fs_request *req))
{
	static const struct request_steps steps = {step_queue, step_handle, step_finish,
						   step_answer, step_undo};
	struct request *rq = &req->rq;

	nodes_lock(&req->fs->nodes);
	rq->record.path = resolve(req, &req->at, rq->paths[0]);
	if (req->to.id)
		rq->record.new_path = resolve(req, &req->to, rq->paths[1]);

	const struct node *node = req->at.node;
	rq->record.deleted = node && !req->at.name && node->aliases && node->aliases->gone;
	req_stake_claim(req);
	req->access.contents = find_contents(req);
	nodes_unlock(&req->fs->nodes);

	if (req->at.handle) {
		rq->opener = &req->at.handle->opener;
		rq->record.open_flow = req->at.handle->flow;
	}
	req->handler = handler;
	request_serve(rq, &steps);
}
