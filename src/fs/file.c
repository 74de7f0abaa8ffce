/* Opening and closing files and directories. */
#include <fcntl.h>

#include "fs/handlers.h"
#include "fs/lock.h"
#include "fs/pin.h"
#include "fs/stores.h"

#define OPEN_FOR_EXEC 0x20 /* the kernel's __FMODE_EXEC */
#define FORWARDED_FLAGS                                                                            \
	(O_ACCMODE | O_APPEND | O_DIRECT | O_DSYNC | O_SYNC | O_NOATIME | O_NONBLOCK | O_TRUNC)

static bool is_on_lustre(const struct call *call)
{
	return volumes_type(&call->fs->volumes, call->at.node) == LUSTRE_TYPE;
}

static long create(struct call *call, int dir, int flags)
{
	struct backing *backing = call->rq.backing;
	mode_t mode = call_creation_mode(call);
	bool exclusive = call->rq.record.flags & O_EXCL;

	/* The kernel has just found no such name. To be sure of that spares asking for the size. */
	flags |= O_CREAT | O_NOFOLLOW | O_NOCTTY;
	if (exclusive || is_on_lustre(call)) {
		long fd = backing_openat(backing, dir, call->at.name, flags | O_EXCL, mode);

		call->made_empty = fd >= 0;
		if (exclusive || fd != -EEXIST)
			return fd;
	}
	return backing_openat(backing, dir, call->at.name, flags, mode);
}

static long open_with(struct call *call, int fd, int flags)
{
	struct backing *backing = call->rq.backing;
	int exclusive = (int)call->rq.record.flags & O_EXCL;

	/* The kernel keeps O_NOCTTY from us. O_ASYNC has no other use in opening a file. */
	if (call->rq.record.flags & O_ASYNC && is_on_lustre(call))
		flags |= LUSTRE_DELAY_LAYOUT;

	switch (call->rq.record.op) {
	case OP_CREATE:
		return create(call, fd, flags);
	case OP_TMPFILE:
		return backing_openat(backing, fd, ".", flags | O_TMPFILE | exclusive,
				      call_creation_mode(call));
	case OP_OPENDIR:
		return backing_reopen(backing, fd, O_DIRECTORY | (flags & O_NOATIME));
	default:
		return backing_reopen(backing, fd, flags);
	}
}

/* Opens what the request asks for, in or at FD, and leaves the flags that it used in the call. */
static long open_backing(struct call *call, int fd)
{
	call->flags = (int)call->rq.record.flags & FORWARDED_FLAGS;
	if (call->fs->config->cache != CACHE_WRITEBACK)
		return open_with(call, fd, call->flags);

	/* To cache part of a page, the kernel reads the rest of it through the writer's handle. */
	if ((call->flags & O_ACCMODE) == O_WRONLY) {
		long r = open_with(call, fd, (call->flags & ~O_ACCMODE) | O_RDWR);
		if (r != -EACCES)
			return r;
		call->uncached = true;
	}
	return open_with(call, fd, call->flags);
}

static uint32_t content_stamp(const struct stat *attributes)
{
	uint64_t stamp =
		hash_bytes(attributes->st_size, &attributes->st_mtim, sizeof(struct timespec));

	return (uint32_t)hash_bytes(stamp, &attributes->st_ctim, sizeof(struct timespec));
}

/* The page cache survives an open only if the file is as it was at the last one. */
static void decide_on_cache(struct call *call, int fd)
{
	struct node *node = call->at.node;
	struct stat attributes;

	if (call->fs->config->cache == CACHE_NONE ||
	    BACKING_ASIDE(call->rq.backing, fstat(fd, &attributes)) < 0)
		return;

	uint32_t stamp = content_stamp(&attributes);
	nodes_lock(&call->fs->nodes);
	call->keep_cache = node->stamp == stamp;
	node->stamp = stamp;
	nodes_unlock(&call->fs->nodes);
}

/*
 * Writeback names its offsets, so it cannot go through a descriptor that must keep O_APPEND, as
 * that of a file with the append-only attribute must.
 */
static int avoid_writeback_if_append_only(struct call *call, int fd)
{
	if (call->fs->config->cache != CACHE_WRITEBACK || !(call->flags & O_APPEND))
		return 0;

	int flags = call->flags & ~O_NONBLOCK;
	if (fcntl(fd, F_SETFL, flags & ~O_APPEND) == 0)
		return (int)or_errno(fcntl(fd, F_SETFL, flags));
	call->uncached = true;
	return 0;
}

static int note_opened(struct call *call, int fd)
{
	enum op op = call->rq.record.op;

	/* It was for the open only. With it, io_uring would fail reads that need the disk. */
	if (call->flags & O_NONBLOCK && op != OP_OPENDIR &&
	    fcntl(fd, F_SETFL, call->flags & ~O_NONBLOCK) < 0)
		return -errno;

	int r = avoid_writeback_if_append_only(call, fd);
	if (r < 0)
		return r;

	if (op == OP_OPEN)
		decide_on_cache(call, fd);
	if (op != OP_CREATE && op != OP_TMPFILE)
		return 0;

	r = entry_adopt(call, &call->at, fd, op == OP_CREATE ? ENTRY_OPENED : ENTRY_UNNAMED);
	return r == 0 && !S_ISREG(call->attributes.st_mode) ? -ESTALE : r;
}

static long open_subject(struct call *call)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;

	int r = pin_subject(call, &pin);

	/* A program need not be readable to run, and the kernel has checked that it may run. */
	if (r == 0 && call->rq.record.op == OP_OPEN && call->for_exec)
		r = call_act_as_daemon(call);
	if (r < 0)
		return r;

	/* A symlink has appeared since the lookup. ESTALE makes the kernel walk the path again. */
	AUTO_CLOSE int fd = (int)open_backing(call, pin.fd);
	if (fd < 0)
		return fd == -ELOOP && call->rq.record.op == OP_CREATE ? -ESTALE : fd;

	r = note_opened(call, fd);
	return r < 0 ? r : take_fd(&fd);
}

static long handle_any_open(struct call *call)
{
	int r = handle_reserve(call);
	if (r < 0)
		return r;

	long fd = open_subject(call);
	if (fd < 0) {
		backing_return_fd(call->fs->engine);
		return fd;
	}
	return handle_open(call, call->entry ? call->entry : call->at.node, (int)fd, call->flags);
}

/* Closing a duplicate makes a network filesystem flush, and report errors, as for any close(). */
static long handle_close(struct call *call)
{
	struct handle *handle = call->at.handle;

	handle->closed_ns = call->rq.record.start_ns;
	locks_close_owner(call);

	long duplicate = or_errno(fcntl(handle->fd, F_DUPFD_CLOEXEC, 0));
	return duplicate < 0 ? duplicate : backing_close(call->rq.backing, (int)duplicate);
}

static long handle_release(struct call *call)
{
	struct handle *handle = call->at.handle;

	handle_retire(call->fs, handle);

	/* The kernel's reference goes. If ours is not the last, a late call needs the file. */
	if (--handle->references > 1)
		return 0;
	return backing_close(call->rq.backing, take_fd(&handle->fd));
}

static void serve_open(struct call *call, const struct fuse_file_info *file)
{
	call_set_flags(call, file->flags & ~OPEN_FOR_EXEC);
	call->for_exec = file->flags & OPEN_FOR_EXEC;
	call->changes = file->flags & O_TRUNC;
	if (call->changes && call->rq.record.op == OP_OPEN)
		access_describe(call, ACCESS_TRUNCATION, 0, END_OF_ANY_FILE);
	call_serve(call, handle_any_open);
}

void on_open(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
	struct call call;

	call_init(&call, fuse, OP_OPEN, node, NULL);
	serve_open(&call, file);
}

void on_opendir(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
	struct call call;

	call_init(&call, fuse, OP_OPENDIR, node, NULL);
	serve_open(&call, file);
}

void on_create(fuse_req_t fuse, fuse_ino_t parent, const char *name, mode_t mode,
	       struct fuse_file_info *file)
{
	struct call call;

	call_init(&call, fuse, OP_CREATE, parent, NULL);
	if (call.rq.record.op != OP_TMPFILE)
		call.at.name = name;
	call_set_mode(&call, mode & ALLPERMS);
	serve_open(&call, file);
}

void on_flush(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
	struct call call;

	call_init(&call, fuse, OP_CLOSE, node, file);
	call.lock_owner = file->lock_owner;
	call_serve(&call, handle_close);
}

static void serve_release(fuse_req_t fuse, enum op op, fuse_ino_t node,
			  const struct fuse_file_info *file)
{
	struct call call;

	call_init(&call, fuse, op, node, file);
	call.rq.for_opener = true;
	call_serve(&call, handle_release);
}

void on_release(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
	serve_release(fuse, OP_RELEASE, node, file);
}

void on_releasedir(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
	serve_release(fuse, OP_RELEASEDIR, node, file);
}
