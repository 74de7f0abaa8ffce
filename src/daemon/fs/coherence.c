#include "daemon/fs/coherence.h"

#include "daemon/fs/lock.h"
#include "daemon/fs/pages.h"
#include "daemon/fs/size.h"

#define LOCKING_NS NS_PER_S /* for so long after a lock, a file counts as shared */
#define ORDER_PATIENCE_NS (250 * NS_PER_MS)
#define WRITEBACK_POLL_NS (NS_PER_MS / 10)

enum occasion {
	BEFORE_UNLOCK,
	AFTER_LOCK,
};

static void enlist(struct fs *fs, struct contents *contents)
{
	if (!contents->listed)
		LIST_INSERT_HEAD(&fs->paged, contents, link);
	contents->listed = true;
}

/* With a cache, pages are no sign of a mapping, and the size grows old without any. */
void coherence_note_open(struct fs *fs, const struct handle *handle)
{
	if (fs->config->cache == CACHE_KERNEL && handle->mappable) {
		handle->contents->fills++; /* it may have pages from an earlier open */
		enlist(fs, handle->contents);
	}
}

void coherence_note_fill(struct fs *fs, struct contents *contents)
{
	contents->fills++;
	if (contents->listed || config_caches_data(fs->config))
		return;

	nodes_lock(&fs->nodes);
	enlist(fs, contents);
	nodes_unlock(&fs->nodes);
}

static bool is_concerned(const struct fs *fs, const struct contents *contents,
			 enum occasion occasion)
{
	bool has_pages = contents->fills != contents->dropped;

	/* A writeback cache fills pages unasked. */
	if (occasion == BEFORE_UNLOCK)
		return (has_pages && contents->mappable > 0) ||
		       fs->config->cache == CACHE_WRITEBACK;
	return config_caches_data(fs->config) ||
	       (has_pages && (contents->mappable > 0 || !contents->is_program));
}

/* Before Linux 6.16 a page can be dropped while its writeback goes on. */
static void await_writeback(struct contents *contents)
{
	int64_t now_ns = clock_now_ns();

	for (;; clock_sleep_ns(WRITEBACK_POLL_NS)) {
		pthread_mutex_lock(&contents->lock);
		const struct access *first = access_first(contents, ACCESS_WRITEBACK);
		bool pending = first && access_start_ns(first) <= now_ns;
		pthread_mutex_unlock(&contents->lock);
		if (!pending)
			return;
	}
}

/* To drop a page is the only way to have it written back. */
static int drop_pages(struct fs_request *req, struct contents *contents)
{
	unsigned failed = contents->failed_writebacks;
	uint64_t fills = contents->fills;

	if (!request_may_await_writeback(&req->rq)) {
		log_message(
			req->fs->log,
			"no worker could be started to write mapped pages back for a lock on %s: other clients of the store may see old data",
			req->rq.record.path);
		return -EIO;
	}
	if (contents->mappable > 0 && pages_keep_originals(req->fs, contents) < 0)
		return -ENOLCK;

	contents->locked_ns = clock_now_ns();
	request_drop_pages(&req->rq, contents->node->id, 0, 0);
	await_writeback(contents);
	contents->dropped = fills;
	return contents->failed_writebacks == failed ? 0 : -EIO;
}

static int update(struct fs_request *req, struct handle *handle, enum occasion occasion)
{
	if (occasion == AFTER_LOCK)
		size_raise(req, handle);
	return drop_pages(req, handle->contents);
}

/* An open file of each other file that is concerned, with a reference. Null without memory. */
static struct handle **hold_others(const struct fs_request *req, enum occasion occasion,
				   size_t *count)
{
	struct fs *fs = req->fs;
	struct contents *contents;
	size_t room = 1;

	nodes_lock(&fs->nodes);
	LIST_FOREACH(contents, &fs->paged, link)
		room++;

	struct handle **handles = calloc(room, sizeof(void *));
	LIST_FOREACH(contents, &fs->paged, link) {
		struct handle *handle = LIST_FIRST(&contents->node->handles);

		if (handles && handle && contents != req->at.handle->contents &&
		    is_concerned(fs, contents, occasion)) {
			handle->references++;
			handles[(*count)++] = handle;
		}
	}
	nodes_unlock(&fs->nodes);
	return handles;
}

static int update_others(struct fs_request *req, enum occasion occasion)
{
	size_t count = 0;
	AUTO_FREE struct handle **handles = hold_others(req, occasion, &count);
	int r = handles ? 0 : -ENOLCK;

	for (size_t i = 0; handles && i < count; i++) {
		r = update(req, handles[i], occasion) ?: r;
		handle_put(req->fs, handles[i]);
	}
	return r;
}

int coherence_publish(struct fs_request *req)
{
	struct handle *handle = req->at.handle;
	int r = update_others(req, BEFORE_UNLOCK);

	if (handle->contents && is_concerned(req->fs, handle->contents, BEFORE_UNLOCK))
		r = update(req, handle, BEFORE_UNLOCK) ?: r;
	return r;
}

/* For a file of which the kernel has no pages, and no size that it would trust. */
static void refresh_size(struct fs_request *req)
{
	struct handle *handle = req->at.handle;
	bool local = req->fs->volumes.list[req->at.node->identity.volume].local;

	/*
	 * Mappings, RWF_APPEND and asynchronous reads go by the kernel's size without asking. To
	 * ask a server at each lock on a few bytes would slow MPI-IO, which does none of those.
	 */
	if (handle->contents->paged || local || req->turn.span.end == SPAN_END)
		size_raise(req, handle);

	/*
	 * The kernel then ignores the sizes that are on their way to it, which may be too large by
	 * now. But one of those may be for the seek of another holder.
	 */
	if (!locks_have_other_holder(req))
		request_drop_pages(&req->rq, req->at.id, -1, 0);
}

int coherence_refresh(struct fs_request *req)
{
	struct handle *handle = req->at.handle;
	int r = update_others(req, AFTER_LOCK);

	if (handle->contents && is_concerned(req->fs, handle->contents, AFTER_LOCK))
		return update(req, handle, AFTER_LOCK) ?: r;
	if (handle->contents)
		refresh_size(req);
	return r;
}

/* By another thread, and not for ever: the kernel may hold the others back until this one ends. */
void coherence_order_writeback(struct fs_request *req)
{
	const struct access *access = &req->access;
	int64_t locked_ns = access->contents->locked_ns;

	if (access->start > 0 || locked_ns == 0 || clock_now_ns() - locked_ns > LOCKING_NS ||
	    req->fs->config->cache == CACHE_WRITEBACK || !request_may_await_writeback(&req->rq))
		return;

	struct invalidation *job =
		request_begin_drop(&req->rq, req->at.id, roundup(access->end, getpagesize()), 0);
	if (job) {
		invalidation_wait(job, ORDER_PATIENCE_NS);
		invalidation_leave(job);
	}
}
