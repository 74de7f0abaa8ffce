/* Opening and closing files and directories. */
#include <fcntl.h>
#include <string.h>

#include "daemon/fs/coherence.h"
#include "daemon/fs/handlers.h"
#include "daemon/fs/late_error.h"
#include "daemon/fs/lock.h"
#include "daemon/fs/pin.h"
#include "daemon/fs/stores.h"
#include "daemon/fs/writeback.h"

#define OPEN_FOR_EXEC 0x20 /* the kernel's __FMODE_EXEC */
#define FORWARDED_FLAGS                                                                            \
	(O_ACCMODE | O_APPEND | O_DIRECT | O_DSYNC | O_SYNC | O_NOATIME | O_NONBLOCK | O_TRUNC)

static bool is_on_lustre(const struct fs_request *req)
{
	return volumes_type(&req->fs->volumes, req->at.node) == LUSTRE_TYPE;
}

static long create(struct fs_request *req, int dir, int flags)
{
	struct backing *backing = req->rq.backing;
	mode_t mode = req_creation_mode(req);
	bool exclusive = req->rq.record.flags & O_EXCL;

	/* The kernel has just found no such name. To be sure of that spares asking for the size. */
	flags |= O_CREAT | O_NOFOLLOW | O_NOCTTY;
	if (exclusive || is_on_lustre(req)) {
		long fd = backing_openat(backing, dir, req->at.name, flags | O_EXCL, mode);

		req->made_empty = fd >= 0;
		if (exclusive || fd != -EEXIST)
			return fd;
	}
	return backing_openat(backing, dir, req->at.name, flags, mode);
}

static long open_with(struct fs_request *req, int fd, int flags)
{
	struct backing *backing = req->rq.backing;
	int exclusive = (int)req->rq.record.flags & O_EXCL;

	/* The kernel keeps O_NOCTTY from us. O_ASYNC has no other use in opening a file. */
	if (req->rq.record.flags & O_ASYNC && is_on_lustre(req))
		flags |= LUSTRE_DELAY_LAYOUT;

	switch (req->rq.record.op) {
	case OP_CREATE:
		return create(req, fd, flags);
	case OP_TMPFILE:
		return backing_openat(backing, fd, ".", flags | O_TMPFILE | exclusive,
				      req_creation_mode(req));
	case OP_OPENDIR:
		return backing_reopen(backing, fd, O_DIRECTORY | (flags & O_NOATIME));
	default:
		return backing_reopen(backing, fd, flags);
	}
}

/* Opens what the request asks for, in or at FD, and leaves the flags that it used in the call. */
static long open_backing(struct fs_request *req, int fd)
{
	req->flags = (int)req->rq.record.flags & FORWARDED_FLAGS;
	if (req->fs->config->cache != CACHE_WRITEBACK)
		return open_with(req, fd, req->flags);

	/* To cache part of a page, the kernel reads the rest of it through the writer's handle. */
	if ((req->flags & O_ACCMODE) == O_WRONLY) {
		long r = open_with(req, fd, (req->flags & ~O_ACCMODE) | O_RDWR);
		if (r != -EACCES)
			return r;
		req->uncached = true;
	}
	return open_with(req, fd, req->flags);
}

static uint32_t content_stamp(const struct stat *attributes)
{
	uint64_t stamp =
		hash_bytes(attributes->st_size, &attributes->st_mtim, sizeof(struct timespec));

	return (uint32_t)hash_bytes(stamp, &attributes->st_ctim, sizeof(struct timespec));
}

/* The page cache survives an open only if the file is as it was at the last one. */
static void decide_on_cache(struct fs_request *req, int fd)
{
	struct node *node = req->at.node;
	struct stat attributes;

	if (!config_caches_data(req->fs->config) ||
	    BACKING_ASIDE(req->rq.backing, fstat(fd, &attributes)) < 0)
		return;

	uint32_t stamp = content_stamp(&attributes);
	nodes_lock(&req->fs->nodes);
	req->keep_cache = node->stamp == stamp;
	node->stamp = stamp;
	nodes_unlock(&req->fs->nodes);
}

/*
 * Writeback names its offsets, so it cannot go through a descriptor that must keep O_APPEND, as
 * that of a file with the append-only attribute must.
 */
static int avoid_writeback_if_append_only(struct fs_request *req, int fd)
{
	if (req->fs->config->cache != CACHE_WRITEBACK || !(req->flags & O_APPEND))
		return 0;

	int flags = req->flags & ~O_NONBLOCK;
	if (fcntl(fd, F_SETFL, flags & ~O_APPEND) == 0)
		return (int)or_errno(fcntl(fd, F_SETFL, flags));
	req->uncached = true;
	return 0;
}

static int note_opened(struct fs_request *req, int fd)
{
	enum op op = req->rq.record.op;

	/* It was for the open only. With it, io_uring would fail reads that need the disk. */
	if (req->flags & O_NONBLOCK && op != OP_OPENDIR &&
	    fcntl(fd, F_SETFL, req->flags & ~O_NONBLOCK) < 0)
		return -errno;

	int r = avoid_writeback_if_append_only(req, fd);
	if (r < 0)
		return r;

	if (op == OP_OPEN)
		decide_on_cache(req, fd);
	if (op != OP_CREATE && op != OP_TMPFILE)
		return 0;

	r = entry_adopt(req, &req->at, fd, op == OP_CREATE ? ENTRY_OPENED : ENTRY_UNNAMED);
	return r == 0 && !S_ISREG(req->attributes.st_mode) ? -ESTALE : r;
}

static long open_subject(struct fs_request *req)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;

	int r = pin_subject(req, &pin);

	/* A program need not be readable to run, and the kernel has checked that it may run. */
	if (r == 0 && req->rq.record.op == OP_OPEN && req->for_exec)
		r = req_act_as_daemon(req);
	if (r < 0)
		return r;

	/* A symlink has appeared since the lookup. ESTALE makes the kernel walk the path again. */
	AUTO_CLOSE int fd = (int)open_backing(req, pin.fd);
	if (fd < 0)
		return fd == -ELOOP && req->rq.record.op == OP_CREATE ? -ESTALE : fd;

	r = note_opened(req, fd);
	return r < 0 ? r : take_fd(&fd);
}

static long handle_any_open(struct fs_request *req)
{
	int r = handle_reserve(req);
	if (r < 0)
		return r;

	long fd = open_subject(req);
	if (fd < 0) {
		backing_return_fd(req->fs->engine);
		return fd;
	}
	return handle_open(req, req->entry ? req->entry : req->at.node, (int)fd, req->flags);
}

/* Closing a duplicate makes a network filesystem flush, and report errors, as for any close(). */
static long handle_close(struct fs_request *req)
{
	struct handle *handle = req->at.handle;

	handle->closed_ns = req->rq.record.start_ns;
	int published = locks_close_owner(req);

	nodes_lock(&req->fs->nodes);
	space_note_removal(req->fs, handle->node);
	nodes_unlock(&req->fs->nodes);

	long r = or_errno(fcntl(handle->fd, F_DUPFD_CLOEXEC, 0));
	if (r >= 0)
		r = backing_close(req->rq.backing, (int)r);
	return late_error_tell(req, r ?: published);
}

static long handle_release(struct fs_request *req)
{
	struct handle *handle = req->at.handle;

	if (handle->took_locks && locks_are_held_through(req->fs, handle)) {
		handle->unlocking = true;
		coherence_publish(req);
	}
	handle_retire(req->fs, handle);

	/* The kernel's reference goes. If ours is not the last, a late call needs the file. */
	if (--handle->references > 1)
		return 0;

	/* A mapping outlives its descriptor, and a network filesystem may store its bytes only now.
	 */
	long r = backing_close(req->rq.backing, take_fd(&handle->fd));
	if (r < 0 && handle->has_unsynced_writeback)
		writeback_note_loss(req, strerror((int)-r));
	return r;
}

static void serve_open(struct fs_request *req, const struct fuse_file_info *file)
{
	req_set_flags(req, file->flags & ~OPEN_FOR_EXEC);
	req->for_exec = file->flags & OPEN_FOR_EXEC;
	req->changes = file->flags & O_TRUNC;
	if (req->changes && req->rq.record.op == OP_OPEN)
		access_describe(req, ACCESS_TRUNCATION, 0, END_OF_ANY_FILE);
	req_serve(req, handle_any_open);
}

void on_open(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
	struct fs_request req;

	req_init(&req, fuse, OP_OPEN, node, NULL);
	serve_open(&req, file);
}

void on_opendir(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
	struct fs_request req;

	req_init(&req, fuse, OP_OPENDIR, node, NULL);
	serve_open(&req, file);
}

void on_create(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode,
	       struct fuse_file_info *file)
{
	struct fs_request req;

	req_init(&req, fuse, OP_CREATE, parent, NULL);
	if (req.rq.record.op != OP_TMPFILE)
		req.at.name = name;
	req_set_mode(&req, mode & ALLPERMS);
	serve_open(&req, file);
}

void on_flush(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
	struct fs_request req;

	req_init(&req, fuse, OP_CLOSE, node, file);
	req.lock_owner = file->lock_owner;
	req_serve(&req, handle_close);
}

static void serve_release(fuse_req_t fuse, enum op op, fuse_ino_t node,
			  const struct fuse_file_info *file)
{
	struct fs_request req;

	req_init(&req, fuse, op, node, file);
	req.rq.for_opener = true;
	req_serve(&req, handle_release);
}

void on_release(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
	serve_release(fuse, OP_RELEASE, node, file);
}

void on_releasedir(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
	serve_release(fuse, OP_RELEASEDIR, node, file);
}
