#include "daemon/fs/handle.h"

#include <fcntl.h>

#include "daemon/fs/coherence.h"
#include "daemon/fs/late_error.h"
#include "daemon/fs/lock.h"

#define STATUS_FLAGS (O_APPEND | O_DIRECT | O_NOATIME)

int handle_reserve(struct fs_request *req)
{
	struct fs *fs = req->fs;

	if (backing_reserve_fd(fs->engine))
		return 0;
	if (!atomic_exchange(&fs->warned_of_fds, true))
		log_message(
			fs->log,
			"too many files are open through the mount: more fail with EMFILE (raise the hard limit, ulimit -Hn, before mounting)");
	return -EMFILE;
}

int handle_open(struct fs_request *req, struct node *node, int fd, int flags)
{
	struct fs *fs = req->fs;
	struct handle *handle = malloc(sizeof(*handle));
	struct creds creds;

	if (!handle || creds_copy(&creds, &req->creds) < 0) {
		free(handle);
		close(fd);
		backing_return_fd(fs->engine);
		return -ENOMEM;
	}
	*handle = (struct handle){
		.references = 1,
		.fd = fd,
		.fs = fs,
		.node = node,
		.flow = req->rq.record.flow,
		.opener = req->rq.caller,
		.creds = creds,
		.writable = (flags & O_ACCMODE) != O_RDONLY,
		.mappable = (req->rq.record.flags & O_ACCMODE) == O_RDWR,
		.direct_io = !config_caches_data(fs->config) || req->uncached,
		.gate = PTHREAD_MUTEX_INITIALIZER,
		.gate_free = PTHREAD_COND_INITIALIZER,
		.status_flags = flags & STATUS_FLAGS,
	};

	nodes_lock(&fs->nodes);
	node->references++;
	handle->alias = node->aliases;
	LIST_INSERT_HEAD(&node->handles, handle, link);
	LIST_INSERT_HEAD(&fs->handles, handle, fs_link);
	handle->contents = S_ISREG(node->identity.type) ? contents_hold(node) : NULL;
	if (handle->contents) {
		handle->contents->mappable += handle->mappable;
		handle->losses_told = handle->contents->losses;
		coherence_note_open(fs, handle);
	}
	late_error_inherit(handle, flags & O_TRUNC);
	nodes_unlock(&fs->nodes);
	req->opened = handle;
	return S_ISREG(node->identity.type) && !handle->contents ? -ENOMEM : 0;
}

void handle_retire(struct fs *fs, struct handle *handle)
{
	if (handle->took_locks)
		locks_release_handle(fs, handle);

	nodes_lock(&fs->nodes);
	handle->alias = NULL;
	handle->retired = true;
	late_error_bequeath(handle);
	if (handle->contents)
		handle->contents->mappable -= handle->mappable;
	LIST_REMOVE(handle, link);
	LIST_REMOVE(handle, fs_link);
	nodes_unlock(&fs->nodes);
}

static void put(struct fs *fs, struct handle *handle, bool promptly)
{
	if (!handle || --handle->references > 0)
		return;

	nodes_lock(&fs->nodes);
	fd_list_add(&fs->nodes.closing, handle->fd);
	if (handle->contents)
		contents_put(fs, handle->node);
	node_put(&fs->nodes, handle->node);
	if (promptly)
		nodes_unlock_promptly(&fs->nodes, &fs->closer);
	else
		nodes_unlock(&fs->nodes);
	backing_return_fd(fs->engine);
	creds_free(&handle->creds);
	free(handle);
}

void handle_put(struct fs *fs, struct handle *handle)
{
	put(fs, handle, false);
}

void handle_put_promptly(struct fs *fs, struct handle *handle)
{
	put(fs, handle, true);
}

/*
 * The application can change its flags with F_SETFL, and writeback through its handle must have
 * neither. Changing the one descriptor, unlike reopening the file, needs no permission.
 */
int handle_enter(struct handle *handle, int mask, int flags)
{
	pthread_mutex_lock(&handle->gate);
	while (((handle->status_flags ^ flags) & mask) && handle->users > 0)
		pthread_cond_wait(&handle->gate_free, &handle->gate);

	int wanted = (handle->status_flags & ~mask) | (flags & mask);
	int r = wanted == handle->status_flags ? 0
					       : (int)or_errno(fcntl(handle->fd, F_SETFL, wanted));
	if (r == 0) {
		handle->status_flags = wanted;
		handle->users++;
	}
	pthread_mutex_unlock(&handle->gate);
	return r;
}

void handle_leave(struct handle *handle)
{
	pthread_mutex_lock(&handle->gate);
	if (--handle->users == 0)
		pthread_cond_broadcast(&handle->gate_free);
	pthread_mutex_unlock(&handle->gate);
}
