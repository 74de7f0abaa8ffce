#include "daemon/fs/pages.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>

#include "daemon/fs/coherence.h"

/* Before Linux 6.16, a page can be dropped while a copy of it is still on its way to us. */
#define STALE_LINGER_NS (2 * NS_PER_S)

static bool may_be_mapped(const struct contents *contents)
{
	return contents && contents->paged && contents->mappable > 0;
}

int pages_keep_originals(struct fs *fs, struct contents *contents)
{
	/* That cache fills pages unasked, and a write() must be stored even if it changes none. */
	if (fs->config->cache == CACHE_WRITEBACK)
		return 0;

	pthread_mutex_lock(&contents->lock);
	int r = originals_keep(&contents->originals, &fs->original_bytes);
	pthread_mutex_unlock(&contents->lock);
	return r;
}

int pages_prepare(struct fs_request *req)
{
	struct access *access = &req->access;
	struct contents *contents = access->contents;
	int r = 0;

	if (access->kind == ACCESS_CHANGE || access->kind == ACCESS_TRUNCATION)
		return 0;
	if (access->kind != ACCESS_WRITEBACK)
		coherence_note_fill(req->fs, contents);

	/* With a cache, most pages are read() into it. Only their writeback proves a mapping. */
	if (contents->mappable > 0 &&
	    (access->kind == ACCESS_WRITEBACK || !config_caches_data(req->fs->config)))
		r = pages_keep_originals(req->fs, contents);
	if (r < 0 && access->kind != ACCESS_WRITEBACK)
		return r;
	r = 0;

	pthread_mutex_lock(&contents->lock);
	if (access->kind != ACCESS_CACHED_WRITE || access->end - access->start >= getpagesize())
		contents->paged = true;
	if (access->kind != ACCESS_WRITEBACK)
		r = ranges_subtract(&contents->stale, access->start, access->end);
	if (access->kind == ACCESS_PAGE_READ)
		reread_note(req);
	if (access->kind == ACCESS_CACHED_WRITE)
		reread_examine(req);
	pthread_mutex_unlock(&contents->lock);
	return r;
}

/* The bytes of which the kernel may have an older copy now. Needs the lock of the contents. */
static struct range outdated_part(struct fs_request *req, long result)
{
	const struct access *access = &req->access;
	enum op op = req->rq.record.op;
	struct range part = {0};

	if (result < 0 || !access->contents->paged)
		return part;
	if (access->kind == ACCESS_CACHED_WRITE)
		return reread_conclude(req, result);

	/* The kernel holds writeback up for a truncation, but for O_TRUNC only with its cache. */
	if (access->kind == ACCESS_CHANGE ||
	    (op == OP_OPEN && req->fs->config->cache != CACHE_WRITEBACK))
		part = (struct range){.start = access->start, .end = access->end};
	if (op_table[op].moves == MOVES_WRITTEN)
		part.end = MIN(part.end, access->start + result);
	return part;
}

static void note_loss(struct fs_request *req, struct contents *contents)
{
	if (contents->losses++ == 0)
		log_message(
			req->fs->log,
			"a truncation of %s took effect after its caller was given an error, and may have dropped what a mapping stored since: the next fsync or msync fails with EIO",
			req->rq.record.path);
}

/* Has the kernel drop the stale PART. Returns 0 or a negative errno. */
static int drop_stale(struct fs_request *req, struct range part)
{
	struct access *access = &req->access;
	int r = 1;

	request_note_landed(&req->rq);
	if (access->kind == ACCESS_CACHED_WRITE)
		r = reread_drop(req, part);
	else
		request_drop_pages(&req->rq, req->to.id ? req->to.id : req->at.id, part.start,
				   part.end == END_OF_ANY_FILE ? 0 : part.end - part.start);

	/* A writeback cache fills pages unasked, so we could not tell when they are fresh. */
	bool lingers = r > 0 && req->fs->config->cache != CACHE_WRITEBACK;
	pthread_mutex_lock(&access->contents->lock);
	ranges_release(&access->contents->stale, access,
		       lingers ? clock_now_ns() + STALE_LINGER_NS : 0);
	pthread_mutex_unlock(&access->contents->lock);
	return MIN(r, 0);
}

/* Notes what the kernel will have once it gets RESULT. Needs the lock of the contents. */
static int note_outcome(struct fs_request *req, long result)
{
	const struct access *access = &req->access;
	struct contents *contents = access->contents;

	if (result >= 0 && access->kind == ACCESS_CACHED_WRITE)
		originals_update(&contents->originals, access->start, req->data, result);
	if (result < 0 || req->rq.abandoned)
		return 0;
	if (result > 0 && req->rq.record.op == OP_WRITE && access->kind != ACCESS_WRITEBACK)
		contents->least_size = MAX(contents->least_size, access->start + result);
	if (access->kind != ACCESS_PAGE_READ)
		return 0;

	if (result < access->end - access->start)
		contents->least_size = MIN(contents->least_size, access->start + result);
	if (access->start == 0)
		contents->is_program =
			result >= SELFMAG && memcmp(req->rq.scratch, ELFMAG, SELFMAG) == 0;
	return originals_set(&contents->originals, access->start, access->end, req->rq.scratch,
			     result);
}

long pages_reconcile(struct fs_request *req, long result)
{
	struct access *access = &req->access;
	struct contents *contents = access->contents;

	pthread_mutex_lock(&contents->lock);
	struct range part = outdated_part(req, result);
	int r = ranges_add(&contents->stale, part.start, part.end, access);
	r = note_outcome(req, result) ?: r;
	contents->emptied |= req->rq.record.op == OP_OPEN && part.start < part.end;

	/* The kernel reads whole pages past the end only if it has the wrong size. */
	if (access->kind == ACCESS_PAGE_READ && contents->shrunk && result >= 0 &&
	    access->end - access->start - result >= getpagesize() && contents->mappable > 0)
		note_loss(req, contents);
	access_land(access);
	pthread_mutex_unlock(&contents->lock);

	int dropped = part.start < part.end ? drop_stale(req, part) : 0;
	if (dropped < 0)
		return dropped;
	return r < 0 ? r : result;
}

off_t pages_next_run(struct fs_request *req, off_t *at, off_t end)
{
	struct contents *contents = req->access.contents;
	off_t run_end = end;

	pthread_mutex_lock(&contents->lock);
	for (size_t i = 0; i < contents->stale.count;) {
		const struct range *range = &contents->stale.list[i++];

		if (range->end <= *at || (range->owner ? access_is_abandoned(range->owner)
						       : range->until_ns < req->rq.record.start_ns))
			continue;
		if (range->start > *at) {
			run_end = MIN(run_end, range->start);
		} else {
			*at = range->end;
			run_end = end;
			i = 0;
		}
	}
	pthread_mutex_unlock(&contents->lock);
	return run_end;
}

off_t pages_next_late_run(struct fs_request *req, off_t *at, off_t end)
{
	struct contents *contents = req->access.contents;
	struct range first = {.start = end, .end = end};

	pthread_mutex_lock(&contents->lock);
	for (size_t i = 0; i < contents->stale.count; i++) {
		const struct range *range = &contents->stale.list[i];

		if (range->owner && access_is_abandoned(range->owner) && range->end > *at &&
		    range->start < first.start)
			first = *range;
	}
	pthread_mutex_unlock(&contents->lock);
	*at = MAX(*at, first.start);
	return MIN(first.end, end);
}

/* One that may have cut the file to SIZE, unknown to the kernel. Needs the lock of the contents. */
static bool has_late_truncation(const struct contents *contents, off_t size)
{
	const struct access *access;

	TAILQ_FOREACH(access, &contents->queue, link)
		if (access->kind == ACCESS_TRUNCATION && access_is_abandoned(access) &&
		    (access->landed || access->start == size))
			return true;
	return false;
}

/* Until the kernel has applied an O_TRUNC, a mapping can store past the new end. */
off_t pages_writeback_end(struct fs_request *req)
{
	struct contents *contents = req->access.contents;
	struct statx file;

	pthread_mutex_lock(&contents->lock);
	bool bounded = contents->emptied && !contents->shrunk && !has_late_truncation(contents, -1);
	pthread_mutex_unlock(&contents->lock);
	if (!bounded)
		return req->access.end;

	long r = BACKING_ASIDE(req->rq.backing,
			       statx(req->at.handle->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
				     STATX_SIZE, &file));
	return r < 0 ? r : MIN(req->access.end, (off_t)file.stx_size);
}

void pages_note_truncation(struct fs_request *req, bool late)
{
	struct contents *contents = req->access.contents;

	/* With a writeback cache the kernel keeps its own size, and so its pages. */
	bool follows = req->fs->config->cache != CACHE_WRITEBACK;

	pthread_mutex_lock(&contents->lock);
	contents->shrunk = late && follows;
	contents->least_size = MIN(contents->least_size, req->access.start);
	if (late)
		originals_forget_from(&contents->originals, req->access.start);
	else
		originals_forget_hash(&contents->originals, req->access.start);
	pthread_mutex_unlock(&contents->lock);
	if (!late || !follows || !contents->paged)
		return;

	/* The second makes the kernel ignore a size that was read before the first had ended. */
	request_note_landed(&req->rq);
	request_drop_pages(&req->rq, req->at.id, 0, 0);
	request_drop_pages(&req->rq, req->at.id, -1, 0);
}

void pages_note_size(struct fs_request *req)
{
	struct fs *fs = req->fs;

	if (!request_any_abandoned(&req->rq) || fs->config->cache == CACHE_WRITEBACK)
		return;

	nodes_lock(&fs->nodes);
	struct contents *contents = (req->entry ? req->entry : req->at.node)->contents;
	if (may_be_mapped(contents)) {
		pthread_mutex_lock(&contents->lock);
		if (has_late_truncation(contents, req->attributes.st_size))
			note_loss(req, contents);
		pthread_mutex_unlock(&contents->lock);
	}
	nodes_unlock(&fs->nodes);
}

int pages_check_losses(struct handle *handle)
{
	unsigned losses = handle->contents && handle->mappable ? handle->contents->losses : 0;

	return atomic_exchange(&handle->losses_told, losses) == losses ? 0 : -EIO;
}
