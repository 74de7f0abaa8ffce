/* Operations on the contents of an open file. */
#include <fcntl.h>
#include <sys/uio.h>

#include "daemon/fs/handlers.h"
#include "daemon/fs/late_error.h"
#include "daemon/fs/pages.h"
#include "daemon/fs/writeback.h"

#define LARGEST_COPY (1024 * MIB) /* the answer counts bytes in 32 bits */
#define LONGEST_COPY_NS (30 * NS_PER_S)

static long handle_read(struct fs_request *req)
{
	const struct record_request *record = &req->rq.record;
	struct handle *handle = req->at.handle;

	long r = handle_enter(handle, O_DIRECT | O_NOATIME, req->flags);
	if (r < 0)
		return r;

	r = backing_read(req->rq.backing, handle->fd, req->rq.scratch,
			 MIN(record->size, MAX_TRANSFER), record->offset);
	handle_leave(handle);
	return r;
}

static int sync_flags(int open_flags)
{
	if ((open_flags & O_SYNC) == O_SYNC)
		return RWF_SYNC;
	return open_flags & O_DSYNC ? RWF_DSYNC : 0;
}

static long write_part(struct fs_request *req, off_t start, off_t end)
{
	return backing_write(req->rq.backing, req->at.handle->fd,
			     (const char *)req->data + (start - req->rq.record.offset), end - start,
			     start, sync_flags(req->flags));
}

/* The rest may fit once a file that has just been removed is gone. */
static long write_whole(struct fs_request *req)
{
	off_t start = req->access.start, end = req->access.end;
	long r = write_part(req, start, end);

	if (r > 0 && start + r < end && space_await(req->fs) && !req->rq.abandoned) {
		long more = write_part(req, start + r, end);

		r += MAX(more, 0);
	}
	return r;
}

static long handle_write(struct fs_request *req)
{
	long r = handle_enter(req->at.handle, O_APPEND | O_DIRECT, req->flags);

	/* A file with the append-only attribute keeps O_APPEND, and is only ever appended to. */
	if (r == -EPERM && req->fs->config->cache == CACHE_WRITEBACK)
		r = handle_enter(req->at.handle, O_DIRECT, req->flags);
	if (r < 0)
		return r;

	r = write_whole(req);
	handle_leave(req->at.handle);
	return r;
}

static long handle_fallocate(struct fs_request *req)
{
	const struct record_request *record = &req->rq.record;

	return backing_fallocate(req->rq.backing, req->at.handle->fd, (int)record->flags,
				 record->offset, (off_t)record->size);
}

static bool may_have_dirty_pages(const struct fs_request *req)
{
	const struct handle *handle;
	bool writable = false;

	nodes_lock(&req->fs->nodes);
	LIST_FOREACH(handle, &req->at.node->handles, link)
		writable |= handle->writable;
	nodes_unlock(&req->fs->nodes);
	return writable;
}

static long handle_lseek(struct fs_request *req)
{
	const struct record_request *record = &req->rq.record;

	/* The kernel asks without writing its dirty pages, which cp would then skip as holes. */
	if (may_have_dirty_pages(req))
		request_write_back(&req->rq, req->at.id, record->offset);

	req->offset = BACKING_SYSCALL(
		req->rq.backing, lseek(req->at.handle->fd, record->offset, (int)record->flags));
	return MIN(req->offset, 0);
}

/* When a copy returns short, as any may, so that a long one is neither slow nor a timeout. */
static int64_t copy_end_ns(const struct fs_request *req)
{
	const struct config *config = req->fs->config;
	int64_t allowed_ns = config_timeout_ns(config, OP_COPY_FILE_RANGE, false);

	return req->rq.record.start_ns +
	       MIN(allowed_ns ? allowed_ns / 4 : LONGEST_COPY_NS,
		   config->slow_ns ? config->slow_ns / 2 : LONGEST_COPY_NS);
}

/* In parts no larger than a write's, since one call cannot be cut short. */
static long copy_in_parts(struct fs_request *req)
{
	off_t from = req->rq.record.offset, to = req->access.start;
	int64_t end_ns = copy_end_ns(req);
	long r;

	do
		r = BACKING_SYSCALL(req->rq.backing,
				    copy_file_range(req->at.handle->fd, &from, req->to.handle->fd,
						    &to, MIN((size_t)(req->access.end - to), MIB),
						    0));
	while (r > 0 && to < req->access.end && clock_now_ns() < end_ns && !req->rq.abandoned);
	return to > req->access.start ? to - req->access.start : r;
}

/*
 * A first page may be faulted in between our answer and the kernel's taking it, so another open
 * file counts before there are pages. The copy's own count only in the pages that it shares.
 */
static bool may_meet_mapping(const struct fs_request *req)
{
	const struct contents *contents = req->access.contents;
	const struct handle *from = req->at.handle, *to = req->to.handle;
	unsigned own = to->mappable + (from != to && from->contents == contents && from->mappable);

	return contents->mappable > (contents->paged ? 0 : own) ||
	       (contents->mappable > 0 && req->access.start % getpagesize() != 0);
}

static bool shares_last_page(struct fs_request *req, off_t end)
{
	struct stat file;

	return req->access.contents->mappable > 0 && end % getpagesize() != 0 &&
	       (BACKING_ASIDE(req->rq.backing, fstat(req->to.handle->fd, &file)) < 0 ||
		file.st_size > end);
}

/*
 * After a copy the kernel throws away every page that it touched, dirty or not, and with them what
 * a mapping has stored beside the copy. Told that we cannot, it copies by reads and writes.
 */
static long handle_copy(struct fs_request *req)
{
	if (may_meet_mapping(req))
		return -EXDEV;

	long r = handle_enter(req->to.handle, O_APPEND, 0);
	if (r < 0)
		return r;

	r = copy_in_parts(req);
	handle_leave(req->to.handle);

	/* Its first page may have been faulted in meanwhile. Copying again does no harm. */
	if (may_meet_mapping(req) || (r > 0 && shares_last_page(req, req->access.start + r)))
		return -EXDEV;
	return r;
}

/* After one that was given up on, since the store tells its error to only one of the two. */
static long handle_fsync(struct fs_request *req)
{
	struct handle *handle = req->at.handle;

	for (; atomic_exchange(&handle->syncing, true); clock_sleep_ns(NS_PER_MS))
		if (req->rq.abandoned)
			return -ECANCELED;
	req->is_syncing = true;
	handle->has_unsynced_writeback = false;

	long r = backing_fsync(req->rq.backing, handle->fd, req->rq.record.datasync);
	return late_error_tell(req, r < 0 ? r : pages_check_losses(handle));
}

void on_read(fuse_req_t fuse, fuse_ino_t node, size_t size, off_t offset,
	     struct fuse_file_info *file)
{
	struct fs_request req;

	req_init(&req, fuse, OP_READ, node, file);
	req_set_range(&req, offset, size);
	req.flags = file->flags;

	/* The kernel names a lock owner only for transfers to and from the caller's own memory. */
	if (!file->lock_owner)
		access_describe(&req, ACCESS_PAGE_READ, offset, size);
	req.rq.record.mapped = !file->lock_owner && req.at.handle->direct_io;
	req.rq.overlaps = !req.at.handle->direct_io || file->flags & O_DIRECT;
	req_serve(&req, handle_read);
}

void on_write(fuse_req_t fuse, fuse_ino_t node, const char *data, size_t size, off_t offset,
	      struct fuse_file_info *file)
{
	struct fs_request req;

	req_init(&req, fuse, OP_WRITE, node, file);
	req_set_range(&req, offset, size);
	access_describe(&req,
			file->writepage    ? ACCESS_WRITEBACK
			: file->lock_owner ? ACCESS_CHANGE
					   : ACCESS_CACHED_WRITE,
			offset, size);
	req.rq.cache_is_ahead = req.access.kind == ACCESS_CACHED_WRITE;
	req.data = data;
	req.flags = file->writepage ? 0 : file->flags;

	/* With a writeback cache it is the kernel that knows where the file ends. */
	if (req.fs->config->cache == CACHE_WRITEBACK && !req.at.handle->direct_io)
		req.flags &= ~O_APPEND;
	req.rq.overlaps = file->writepage || file->flags & O_DIRECT;
	req.rq.record.writeback = req.rq.for_opener = file->writepage;
	req_serve(&req, file->writepage ? writeback_store : handle_write);
}

void on_fallocate(fuse_req_t fuse, fuse_ino_t node, int mode, off_t offset, off_t length,
		  struct fuse_file_info *file)
{
	struct fs_request req;

	req_init(&req, fuse, OP_FALLOCATE, node, file);
	req_set_range(&req, offset, length);
	if (mode)
		req_set_flags(&req, mode);
	if (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		access_describe(&req, ACCESS_CHANGE, offset, length);
	req_serve(&req, handle_fallocate);
}

void on_lseek(fuse_req_t fuse, fuse_ino_t node, off_t offset, int whence,
	      struct fuse_file_info *file)
{
	struct fs_request req;

	req_init(&req, fuse, OP_LSEEK, node, file);
	req.rq.record.has |= HAS_OFFSET;
	req.rq.record.offset = offset;
	req_set_flags(&req, whence);
	req_serve(&req, handle_lseek);
}

void on_copy_file_range(fuse_req_t fuse, fuse_ino_t node, off_t offset, struct fuse_file_info *file,
			fuse_ino_t new_node, off_t new_offset, struct fuse_file_info *new_file,
			size_t length, int flags)
{
	struct fs_request req;

	(void)flags; /* the kernel allows none */
	req_init(&req, fuse, OP_COPY_FILE_RANGE, node, file);
	req.to = (struct operand){.id = new_node, .handle = req_handle_of(new_file)};
	req_set_range(&req, offset, length);
	req.rq.record.has |= HAS_NEW_OFFSET;
	req.rq.record.new_offset = new_offset;
	access_describe(&req, ACCESS_CHANGE, new_offset, MIN(length, LARGEST_COPY));
	req_serve(&req, handle_copy);
}

static void serve_fsync(fuse_req_t fuse, enum op op, fuse_ino_t node, bool datasync,
			const struct fuse_file_info *file)
{
	struct fs_request req;

	req_init(&req, fuse, op, node, file);
	req.rq.record.datasync = datasync;
	req_serve(&req, handle_fsync);
}

void on_fsync(fuse_req_t fuse, fuse_ino_t node, int datasync, struct fuse_file_info *file)
{
	serve_fsync(fuse, OP_FSYNC, node, datasync, file);
}

void on_fsyncdir(fuse_req_t fuse, fuse_ino_t node, int datasync, struct fuse_file_info *file)
{
	serve_fsync(fuse, OP_FSYNCDIR, node, datasync, file);
}
