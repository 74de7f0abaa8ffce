#include "daemon/fs/contents.h"

#include "base/thread.h"
#include "daemon/fs/fs_request.h"

#define ABANDON_POLL_NS (5 * NS_PER_MS)

/* On the store a read does not wait for a hung write, so here it does only for a healthy one. */
#define READ_PATIENCE_NS (100 * NS_PER_MS)

struct contents *contents_hold(struct node *node)
{
	if (!node->contents) {
		node->contents = malloc(sizeof(*node->contents));
		if (!node->contents)
			return NULL;
		*node->contents = (struct contents){
			.node = node,
			.paged = node->paged,
			.lock = PTHREAD_MUTEX_INITIALIZER,
			.moved = PTHREAD_COND_INITIALIZER,
		};
		TAILQ_INIT(&node->contents->queue);
	}
	node->contents->references++;
	return node->contents;
}

void contents_put(struct fs *fs, struct node *node)
{
	if (--node->contents->references > 0)
		return;

	/* Without a cache, the next open drops all pages. */
	node->paged = node->contents->paged && config_caches_data(fs->config);
	if (node->contents->listed)
		LIST_REMOVE(node->contents, link);
	originals_free(&node->contents->originals);
	ranges_free(&node->contents->stale);
	free(node->contents);
	node->contents = NULL;
}

void access_describe(struct fs_request *req, enum access_kind kind, off_t start, uint64_t size)
{
	req->access.kind = kind;
	req->access.start = start;
	req->access.end = start + (off_t)MIN(size, (uint64_t)(END_OF_ANY_FILE - start));
}

bool access_is_abandoned(const struct access *access)
{
	return CONTAINER_OF(access, const struct fs_request, access)->rq.abandoned;
}

int64_t access_start_ns(const struct access *access)
{
	return CONTAINER_OF(access, const struct fs_request, access)->rq.record.start_ns;
}

/* The kernel itself orders the reading and storing of its pages. */
static bool is_paging(const struct access *access)
{
	return access->kind == ACCESS_PAGE_READ || access->kind == ACCESS_WRITEBACK;
}

static bool overlap(const struct access *a, const struct access *b)
{
	return a->start < b->end && b->start < a->end;
}

bool access_meets(const struct access *access, enum access_kind kind)
{
	const struct access *other;

	TAILQ_FOREACH(other, &access->contents->queue, link)
		if (other->kind == kind && overlap(other, access) && !access_is_abandoned(other))
			return true;
	return false;
}

const struct access *access_first(const struct contents *contents, enum access_kind kind)
{
	const struct access *access;

	TAILQ_FOREACH(access, &contents->queue, link)
		if (access->kind == kind)
			break;
	return access;
}

static const struct access *find_obstacle(const struct access *access, bool heed_reads)
{
	const struct access *earlier = TAILQ_FIRST(&access->contents->queue);

	for (; earlier != access; earlier = TAILQ_NEXT(earlier, link)) {
		bool reads = earlier->kind == ACCESS_PAGE_READ || access->kind == ACCESS_PAGE_READ;

		if (!earlier->landed && overlap(earlier, access) &&
		    !(is_paging(earlier) && is_paging(access)) &&
		    (!reads || (heed_reads && !access_is_abandoned(earlier))))
			return earlier;
	}
	return NULL;
}

static void dequeue(struct access *access)
{
	TAILQ_REMOVE(&access->contents->queue, access, link);
	access->queued = false;
	pthread_cond_broadcast(&access->contents->moved);
}

int access_enter(struct fs_request *req)
{
	struct access *access = &req->access;
	struct contents *contents = access->contents;
	int64_t patience_ns =
		MIN(READ_PATIENCE_NS,
		    req->rq.work.timer.allowed_ns ? req->rq.work.timer.allowed_ns / 2 : INT64_MAX);
	int64_t now_ns = req->rq.record.start_ns;
	const struct access *obstacle;

	pthread_mutex_lock(&contents->lock);
	TAILQ_INSERT_TAIL(&contents->queue, access, link);
	access->queued = true;

	/* A size that was read before a truncation must reach the kernel before it, too. */
	while (access->kind == ACCESS_TRUNCATION && contents->raisers > 0 &&
	       thread_wait_until(&contents->moved, &contents->lock, now_ns + patience_ns))
		;
	while ((obstacle = find_obstacle(access, now_ns - req->rq.record.start_ns < patience_ns))) {
		/* Its fence decides from here on, unless this is writeback, which only waits. */
		if (req->rq.abandoned || (access_is_abandoned(obstacle) && !is_paging(access))) {
			dequeue(access);
			break;
		}
		thread_wait_until(&contents->moved, &contents->lock,
				  clock_now_ns() + ABANDON_POLL_NS);
		now_ns = clock_now_ns();
	}
	pthread_mutex_unlock(&contents->lock);
	return obstacle ? -EAGAIN : 0;
}

void access_land(struct access *access)
{
	access->landed = true;
	pthread_cond_broadcast(&access->contents->moved);
}

void access_leave(struct access *access)
{
	if (!access->queued)
		return;
	pthread_mutex_lock(&access->contents->lock);
	dequeue(access);
	pthread_mutex_unlock(&access->contents->lock);
}
