#include "daemon/fs/writeback.h"

#include <fcntl.h>
#include <string.h>

#include "base/describe.h"
#include "daemon/fs/coherence.h"
#include "daemon/fs/pages.h"

#define BOTH_CHANGED                                                                               \
	"another client of the store has changed the same bytes since the mapping read them. Programs that share a mapped file across mounts must lock it with fcntl or flock"
#define CANNOT_MERGE                                                                               \
	"another client of the store has changed the same page, and too much is mapped for flowfs to tell whose bytes are whose. Lock the file with fcntl or flock, or give each client whole pages"

/* Three versions of a request's pages. The first two are null where no originals are kept. */
struct merge {
	struct fs_request *req;
	char *stored;   /* what the store has */
	char *original; /* the bytes that are written become the kernel's here too */
	const char *kernels;
	const char *conflict;
};

void writeback_note_loss(struct fs_request *req, const char *reason)
{
	request_note_lost_write(&req->rq);
	if (req->at.handle->contents->failed_writebacks++ == 0)
		log_message(req->fs->log, "mapped or cached data could not be stored: %s: %s",
			    request_describe(&req->rq.record, "").text, reason);
}

/* Makes these bytes count as changed by the mapping, and by nobody else. */
static void force(struct merge *merge, size_t from, size_t to)
{
	for (size_t i = from; i < to; i++)
		merge->stored[i] = merge->original[i] = (char)~merge->kernels[i];
}

static bool has_stale_bytes(struct fs_request *req, off_t start, off_t end)
{
	off_t at = start;

	return pages_next_run(req, &at, end) < end || at > start ||
	       pages_next_late_run(req, &at, end) > at;
}

/* SIZE bytes of the page at FROM have come from the kernel. */
static void find_original(struct merge *merge, size_t from, size_t size)
{
	struct fs_request *req = merge->req;
	struct contents *contents = req->access.contents;
	off_t start = req->access.start + (off_t)from;

	pthread_mutex_lock(&contents->lock);
	enum original_state state = originals_get(&contents->originals, start, merge->stored + from,
						  merge->original + from);
	pthread_mutex_unlock(&contents->lock);
	if (state == ORIGINAL_FOUND)
		return;

	memcpy(merge->original + from, merge->stored + from, getpagesize());
	if (state == ORIGINAL_UNKNOWN || has_stale_bytes(req, start, start + getpagesize())) {
		force(merge, from, from + size);
	} else {
		memcpy(merge->original + from, merge->kernels + from, size);
		merge->conflict = CANNOT_MERGE;
	}
}

static int find_originals(struct merge *merge, size_t room)
{
	struct fs_request *req = merge->req;
	const off_t start = req->access.start, end = req->access.end;
	const size_t size = end - start;

	long r = BACKING_ASIDE(req->rq.backing,
			       pread(req->at.handle->fd, merge->stored, room, start));
	if (r < 0)
		return (int)r;

	for (size_t from = 0; from < size; from += getpagesize())
		find_original(merge, from, MIN(size - from, (size_t)getpagesize()));
	for (off_t at = start, run_end; run_end = pages_next_late_run(req, &at, end), at < run_end;
	     at = run_end)
		force(merge, at - start, run_end - start);
	return 0;
}

/* An application deals with a short write itself. The kernel would take it for a whole one. */
static int write_run(struct merge *merge, size_t from, size_t to)
{
	struct fs_request *req = merge->req;
	int fd = req->at.handle->fd;

	if (merge->original && memcmp(merge->stored + from, merge->original + from, to - from) != 0)
		merge->conflict = BOTH_CHANGED;

	while (from < to) {
		const char *bytes = merge->kernels + from;
		off_t offset = req->access.start + (off_t)from;

		/* A page can hold hundreds of runs, and io_uring would wake a helper for each. */
		long r = merge->original && to - from < (size_t)getpagesize()
				 ? BACKING_SYSCALL(req->rq.backing,
						   pwrite(fd, bytes, to - from, offset))
				 : backing_write(req->rq.backing, fd, bytes, to - from, offset, 0);
		if (r <= 0)
			return r < 0 ? (int)r : -EIO;
		if (merge->original)
			memcpy(merge->original + from, bytes, r);
		from += r;
	}
	return 0;
}

/* The last first, for the reason that coherence_order_writeback() has. */
static int write_changes(struct merge *merge, size_t from, size_t to)
{
	const char *original = merge->original, *kernels = merge->kernels;
	int r = 0;

	if (!original)
		return write_run(merge, from, to);

	while (r == 0 && from < to) {
		while (from < to && kernels[to - 1] == original[to - 1])
			to--;

		size_t run_end = to;
		while (from < to && kernels[to - 1] != original[to - 1])
			to--;
		r = write_run(merge, to, run_end);
	}
	return r;
}

static int write_fresh(struct merge *merge)
{
	struct fs_request *req = merge->req;
	off_t start = req->access.start, end = pages_writeback_end(req);
	int r = (int)MIN(end, 0);

	for (off_t at = start, run_end;
	     r == 0 && (run_end = pages_next_run(req, &at, end), at < end); at = run_end)
		r = write_changes(merge, at - start, run_end - start);
	return r;
}

static int write_merged(struct merge *merge)
{
	const struct access *access = &merge->req->access;
	struct contents *contents = access->contents;
	size_t room = roundup((size_t)(access->end - access->start), (size_t)getpagesize());
	AUTO_FREE char *versions = calloc(2, room);
	if (!versions)
		return -ENOMEM;

	merge->stored = versions;
	merge->original = versions + room;
	int r = find_originals(merge, room);
	if (r < 0)
		return r;

	r = write_fresh(merge);
	backing_note_route(merge->req->rq.backing, VIA_SYSCALL); /* if nothing had changed */

	/* It fails only for pages that had no original, which then still have none. */
	pthread_mutex_lock(&contents->lock);
	originals_set(&contents->originals, access->start, access->end, merge->original, room);
	pthread_mutex_unlock(&contents->lock);
	return r;
}

long writeback_store(struct fs_request *req)
{
	struct contents *contents = req->access.contents;
	struct merge merge = {.req = req, .kernels = req->data};

	pthread_mutex_lock(&contents->lock);
	bool has_originals = contents->originals.mount_bytes != NULL;
	pthread_mutex_unlock(&contents->lock);

	coherence_order_writeback(req);
	req->at.handle->has_unsynced_writeback = true;
	int r = handle_enter(req->at.handle, O_APPEND | O_DIRECT, 0);
	if (r == 0) {
		r = has_originals ? write_merged(&merge) : write_fresh(&merge);
		handle_leave(req->at.handle);
	}
	if (r == 0 && !merge.conflict)
		return (long)req->rq.record.size;

	writeback_note_loss(req, r < 0 ? strerror(-r) : merge.conflict);
	return r < 0 ? r : -EIO;
}
