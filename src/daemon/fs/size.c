#include "daemon/fs/size.h"

#include <fcntl.h>

/* Not during a truncation, which sets the kernel's size itself. The next one waits for us. */
static bool begin_raising(struct contents *contents, off_t *least_size)
{
	pthread_mutex_lock(&contents->lock);
	bool calm = !access_first(contents, ACCESS_TRUNCATION);
	contents->raisers += calm;
	*least_size = contents->least_size;
	pthread_mutex_unlock(&contents->lock);
	return calm;
}

bool size_raise(struct fs_request *req, struct handle *handle)
{
	struct contents *contents = handle->contents;
	struct statx file;
	off_t least_size;

	if (!begin_raising(contents, &least_size))
		return false;

	long r = BACKING_ASIDE(req->rq.backing,
			       statx(handle->fd, "", AT_EMPTY_PATH, STATX_SIZE, &file));
	bool grown = r == 0 && (off_t)file.stx_size > least_size && !req->rq.abandoned;
	if (grown)
		request_raise_size(&req->rq, handle->node->id, (off_t)file.stx_size);

	pthread_mutex_lock(&contents->lock);
	if (r == 0 && !req->rq.abandoned && !access_first(contents, ACCESS_TRUNCATION))
		contents->least_size = (off_t)file.stx_size;
	contents->raisers--;
	pthread_cond_broadcast(&contents->moved);
	pthread_mutex_unlock(&contents->lock);
	return grown;
}

/* The kernel names an open file when it asks for its own use, as in a seek. */
static bool must_arrive(const struct fs_request *req, const struct contents *contents)
{
	const struct handle *handle = req->at.handle;

	/* Any reply about another's file may be discarded (ids.h). */
	if (contents->node->foreign && req->attributes.st_size > contents->node->size)
		return true;
	return req->rq.record.op == OP_STAT &&
	       (contents->locked_ns != 0 || (handle && handle->direct_io));
}

/* Returns an open file, with a reference, if the kernel's size has to be raised. */
static struct handle *compare(const struct fs_request *req, struct node *node)
{
	struct contents *contents = node->contents;
	struct handle *handle = LIST_FIRST(&node->handles);

	if (!contents)
		return NULL;

	pthread_mutex_lock(&contents->lock);
	contents->least_size = MIN(contents->least_size, req->attributes.st_size);
	bool grown = req->attributes.st_size > contents->least_size;
	pthread_mutex_unlock(&contents->lock);
	if (!grown || !handle || !must_arrive(req, contents))
		return NULL;
	handle->references++;
	return handle;
}

void size_note(struct fs_request *req)
{
	if (!S_ISREG(req->attributes.st_mode))
		return;

	nodes_lock(&req->fs->nodes);
	struct handle *handle = compare(req, req->entry ? req->entry : req->at.node);
	nodes_unlock(&req->fs->nodes);

	/* The kernel drops its pages when it finds that the size has changed, and now will not. */
	if (handle && size_raise(req, handle) && handle->contents->paged)
		request_drop_pages(&req->rq, handle->node->id, 0, 0);
	handle_put(req->fs, handle);
}
