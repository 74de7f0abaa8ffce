#include "daemon/fs/ids.h"

#include <fcntl.h>

#include "daemon/fs/fs_request.h"

#define SETTLED_AFTER_S 2 /* by then, some reply has told the kernel of a new size */
#define MOST_STATS 16

enum showing {
	SHOW_OWN,
	SHOW_TRUE,          /* and let the kernel keep them, until the next lookup */
	SHOW_TRUE_UNCACHED, /* after an invalidation */
	SHOW_AFTER_NEW_STAT,
};

static uint32_t now_s(void)
{
	return (uint32_t)(clock_now_ns() / NS_PER_S) + SETTLED_AFTER_S;
}

static struct ids_activity *activity_of(struct fs *fs, const struct node *node)
{
	return &fs->ids.activity[node->id % COUNT_OF(fs->ids.activity)];
}

static bool is_foreign(struct fs *fs, const struct node *node)
{
	nodes_lock(&fs->nodes);
	bool foreign = node->foreign;
	nodes_unlock(&fs->nodes);
	return foreign;
}

/* Returns whether the file is another's. */
static bool note_attributes(struct fs_request *req, struct node *node)
{
	const struct stat *attributes = &req->attributes;
	bool foreign = attributes->st_uid != req->fs->ids.uid;

	if (!S_ISREG(attributes->st_mode))
		return foreign;

	nodes_lock(&req->fs->nodes);
	const struct ids_activity *ours = activity_of(req->fs, node);
	if (ours->changing == 0 && ours->changed_ns < req->rq.record.start_ns) {
		if (node->foreign && node->contents && attributes->st_size < node->size)
			node->shrunk_s = now_s();
		node->size = attributes->st_size;
	}
	node->foreign = foreign;
	nodes_unlock(&req->fs->nodes);
	return foreign;
}

/* As the kernel does it. Needs the table's lock. */
static void follow_size(const struct fs_request *req, struct node *node, long result)
{
	const struct record_request *record = &req->rq.record;

	if (req->access.kind == ACCESS_TRUNCATION)
		node->size = req->access.start;
	else if (record->op != OP_FALLOCATE && result > 0)
		node->size = MAX(node->size, req->access.start + result);
	else if (record->op == OP_FALLOCATE && !(record->flags & FALLOC_FL_KEEP_SIZE))
		node->size = MAX(node->size, record->offset + (off_t)record->size);
}

static long change(struct fs_request *req, struct node *node, long (*run)(struct fs_request *req))
{
	nodes_lock(&req->fs->nodes);
	activity_of(req->fs, node)->changing++;
	nodes_unlock(&req->fs->nodes);

	long r = run(req);

	nodes_lock(&req->fs->nodes);
	if (r >= 0 && !req->rq.abandoned)
		follow_size(req, node, r);
	activity_of(req->fs, node)->changing--;
	activity_of(req->fs, node)->changed_ns = clock_now_ns();
	nodes_unlock(&req->fs->nodes);
	return r;
}

static void note_held(struct fs *fs, struct node *node)
{
	pthread_mutex_lock(&fs->ids.lock);
	nodes_lock(&fs->nodes);
	activity_of(fs, node)->granted_ns = clock_now_ns();
	nodes_unlock(&fs->nodes);
	pthread_mutex_unlock(&fs->ids.lock);
}

/* Needs the table's lock. With a writeback cache, the kernel takes no size from us. */
static enum showing choose(struct fs *fs, const struct node *node, int64_t asked_ns)
{
	const struct handle *handle;

	if (!node->contents || fs->config->cache == CACHE_WRITEBACK)
		return SHOW_TRUE_UNCACHED;

	/* Whoever had the lock before may have shortened the file since the store was asked. */
	if (now_s() - node->shrunk_s >= SETTLED_AFTER_S && asked_ns)
		return activity_of(fs, node)->granted_ns < asked_ns ? SHOW_TRUE_UNCACHED
								    : SHOW_AFTER_NEW_STAT;

	/* No lookup comes before an ftruncate(). */
	LIST_FOREACH(handle, &node->handles, link)
		if (handle->writable)
			return SHOW_OWN;
	return SHOW_TRUE;
}

static enum showing prepare_kernel(struct fs_request *req, int64_t asked_ns)
{
	struct fs *fs = req->fs;

	pthread_mutex_lock(&fs->ids.lock);
	nodes_lock(&fs->nodes);
	enum showing showing = choose(fs, req->at.node, asked_ns);
	nodes_unlock(&fs->nodes);
	if (showing == SHOW_TRUE_UNCACHED)
		request_drop_pages(&req->rq, req->at.id, -1, 0);
	pthread_mutex_unlock(&fs->ids.lock);
	return showing;
}

static void show_own(struct fs_request *req)
{
	req->attributes.st_uid = req->fs->ids.uid;
	req->attributes.st_gid = req->fs->ids.gid;
}

static long serve_stat(struct fs_request *req, long (*run)(struct fs_request *req))
{
	enum showing showing = SHOW_AFTER_NEW_STAT;

	for (unsigned count = 1; showing == SHOW_AFTER_NEW_STAT; count++) {
		int64_t asked_ns = count < MOST_STATS ? clock_now_ns() : 0;

		long r = run(req);
		if (r < 0)
			return r;

		bool foreign = note_attributes(req, req->at.node);
		req->uncached |= foreign;
		showing = foreign ? prepare_kernel(req, asked_ns) : SHOW_OWN;
	}
	if (showing == SHOW_OWN)
		show_own(req);
	return 0;
}

static bool may_resize(const struct fs_request *req)
{
	enum access_kind kind = req->access.kind;

	return kind == ACCESS_CHANGE || kind == ACCESS_CACHED_WRITE || kind == ACCESS_TRUNCATION ||
	       req->rq.record.op == OP_FALLOCATE;
}

long ids_serve(struct fs_request *req, long (*run)(struct fs_request *req))
{
	enum op op = req->rq.record.op;
	struct node *file = op == OP_COPY_FILE_RANGE ? req->to.node : req->at.node;

	if (!req->fs->ids.only_own)
		return run(req);

	/* A stat that names an open file is the kernel's own, for a seek or a read. */
	if (op == OP_STAT && !req->at.handle)
		return serve_stat(req, run);

	long r = may_resize(req) && is_foreign(req->fs, file) ? change(req, file, run) : run(req);
	if (r < 0)
		return r;
	if ((op == OP_SETLK || op == OP_FLOCK) && is_foreign(req->fs, file))
		note_held(req->fs, file);
	if (req->entry || op == OP_STAT || op == OP_TRUNCATE || op == OP_CHMOD || op == OP_CHOWN ||
	    op == OP_UTIMENS) {
		/* A stat must not be served from the kernel's cache. */
		req->uncached |= note_attributes(req, req->entry ? req->entry : file);
		show_own(req);
	}
	return r;
}
