#include "daemon/fs/reread.h"

#include <fcntl.h>
#include <string.h>

#include "base/proc.h"
#include "daemon/fs/fs_request.h"

#define LOOK_INTERVAL_NS (NS_PER_MS / 10)

/* For a page that stays locked with no sign of who has it. */
#define LOCK_PATIENCE_NS (20 * NS_PER_MS)

static off_t page_start(off_t offset)
{
	return offset - offset % getpagesize();
}

/* Makes PART span the bytes from START to END that belong to WRITE too. */
static void widen(struct range *part, const struct access *write, off_t start, off_t end)
{
	start = MAX(start, write->start);
	end = MIN(end, write->end);
	if (start >= end)
		return;
	part->start = part->start < part->end ? MIN(part->start, start) : start;
	part->end = MAX(part->end, end);
}

void reread_note(const struct fs_request *req)
{
	const struct access *read = &req->access;
	struct page_reads *reads = &read->contents->reads;
	struct access *other;

	reads->recent[reads->count++ % RECENT_READS] = (struct page_read){
		read->start, read->end, req->rq.work.tid, (pid_t)req->rq.header->pid};

	/* If the write is here already, there is no doubt which came first. */
	TAILQ_FOREACH(other, &read->contents->queue, link)
		if (other->kind == ACCESS_CACHED_WRITE && !other->landed)
			widen(&other->reread, other, read->start, read->end);
}

void reread_note_asker(struct fs *fs, uint64_t node, pid_t tid)
{
	nodes_lock(&fs->nodes);
	const struct node *file = nodes_find(&fs->nodes, node);
	struct contents *contents = file ? file->contents : NULL;

	/* All threads outside our pid namespace are 0. */
	if (contents && tid != 0) {
		pthread_mutex_lock(&contents->lock);
		contents->reads.asker = tid;
		contents->reads.before_asker = contents->reads.count;
		pthread_mutex_unlock(&contents->lock);
	}
	nodes_unlock(&fs->nodes);
}

/* The span of the write that may have been read after it began. */
static struct range doubtful_part(const struct fs_request *req)
{
	const struct access *write = &req->access;
	const struct page_reads *reads = &write->contents->reads;
	bool asked = reads->asker == (pid_t)req->rq.header->pid;
	uint64_t first = MAX(reads->before_write, asked ? reads->before_asker : 0);
	struct range part = {0};

	if (reads->count - first > RECENT_READS)
		return (struct range){.start = write->start, .end = write->end};
	for (uint64_t n = first; n < reads->count; n++)
		widen(&part, write, reads->recent[n % RECENT_READS].start,
		      reads->recent[n % RECENT_READS].end);
	return part;
}

/* The write's own descriptor may be for writing only. Past the end, BUFFER stays as it is. */
static bool read_store(struct fs_request *req, char *buffer, size_t size, off_t offset)
{
	struct backing *backing = req->rq.backing;
	AUTO_CLOSE int fd = (int)BACKING_ASIDE(
		backing, open(proc_fd_path(req->at.handle->fd).text, O_RDONLY | O_CLOEXEC));

	return fd >= 0 && BACKING_ASIDE(backing, pread(fd, buffer, size, offset)) >= 0;
}

/*
 * How many bytes of PART, from the first on, the kernel has a fresh copy of. A byte that is
 * neither the write's nor the store's is one that a mapping has stored since.
 */
static off_t count_fresh(struct fs_request *req, struct range part)
{
	const char *written = (const char *)req->data + (part.start - req->access.start);
	size_t size = part.end - part.start;
	AUTO_FREE char *cached = calloc(2, size);

	long shown = cached ? request_peek(&req->rq, req->at.id, cached, size, part.start) : 0;
	if (shown <= 0 || memcmp(cached, written, shown) == 0)
		return MAX(shown, 0);

	char *stored = cached + size;
	bool known = read_store(req, stored, shown, part.start);
	long i = 0;
	while (i < shown && (cached[i] == written[i] || (known && cached[i] != stored[i])))
		i++;
	return i;
}

void reread_examine(struct fs_request *req)
{
	struct access *write = &req->access;
	struct range part = doubtful_part(req);
	off_t fresh_end = part.start;

	/* A page that is still being read holds anything, and so may even seem right. */
	if (part.start < part.end && !access_meets(write, ACCESS_PAGE_READ)) {
		pthread_mutex_unlock(&write->contents->lock);
		fresh_end += count_fresh(req, part);
		pthread_mutex_lock(&write->contents->lock);
	}
	if (fresh_end < part.end)
		widen(&write->reread, write, page_start(fresh_end), part.end);
}

struct range reread_conclude(struct fs_request *req, long written)
{
	struct access *write = &req->access;
	struct page_reads *reads = &write->contents->reads;

	/* The kernel begins a file's next cached write only when this one has its answer. */
	if (!req->rq.abandoned)
		reads->before_write = reads->count;
	return (struct range){.start = write->reread.start,
			      .end = MIN(write->reread.end, write->start + written)};
}

static bool is_being_paged(const struct access *access)
{
	pthread_mutex_lock(&access->contents->lock);
	bool paged =
		access_meets(access, ACCESS_PAGE_READ) || access_meets(access, ACCESS_WRITEBACK);
	pthread_mutex_unlock(&access->contents->lock);
	return paged;
}

/* A page stays locked until our answer is out, and the thread that asked for it has had a CPU. */
static bool may_be_ending(const struct page_read *read, pid_t own)
{
	return (read->worker != own && proc_is_runnable(read->worker)) || read->reader == 0 ||
	       proc_is_runnable(read->reader);
}

/* Whether a locked page is the write's own: it is not filled, and no read is about to fill it. */
static bool is_own_page(struct fs_request *req, off_t page)
{
	struct contents *contents = req->access.contents;
	char byte;

	pthread_mutex_lock(&contents->lock);
	struct page_reads reads = contents->reads;
	pthread_mutex_unlock(&contents->lock);

	for (size_t i = 0; i < RECENT_READS; i++) {
		const struct page_read *read = &reads.recent[i];

		if (read->start <= page && page < read->end &&
		    may_be_ending(read, req->rq.work.tid))
			return false;
	}
	return request_peek(&req->rq, req->at.id, &byte, 1, page) == 0;
}

/* Returns 1 once the pages are gone, 0 if one of them stays locked, or a negative errno. */
static int drop(struct fs_request *req, off_t start, off_t end)
{
	if (start >= end)
		return 1;

	struct invalidation *job = request_begin_drop(&req->rq, req->at.id, start, end - start);
	if (!job)
		return -EAGAIN;

	bool last = page_start(start) == page_start(req->access.end - 1);
	int64_t moved_ns = clock_now_ns();
	enum invalidation_state state;

	while ((state = invalidation_wait(job, LOOK_INTERVAL_NS)) != INVALIDATION_DONE) {
		if (state == INVALIDATION_RUNNING || is_being_paged(&req->access))
			moved_ns = clock_now_ns();
		else if (clock_now_ns() - moved_ns > LOCK_PATIENCE_NS ||
			 (last && is_own_page(req, page_start(start))))
			break;
	}
	invalidation_leave(job);
	return state == INVALIDATION_DONE;
}

/*
 * The write keeps its last page locked if it has filled only a part of it. Nobody can use that one
 * without reading it again, so it does no harm to take it for stale. An old kernel may keep all
 * pages locked, filled ones too; then none of them can have been read again.
 */
int reread_drop(struct fs_request *req, struct range part)
{
	off_t last = MAX(part.start, page_start(req->access.end - 1));

	int head = drop(req, part.start, MIN(last, part.end));
	int tail = head < 0 ? head : drop(req, last, part.end);
	if (tail < 0)
		return tail;
	return (head && tail) || !request_may_hold_all_pages(&req->rq);
}
