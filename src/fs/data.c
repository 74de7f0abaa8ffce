/* Operations on the contents of an open file. */
#include <fcntl.h>
#include <sys/uio.h>

#include "fs/handlers.h"
#include "fs/pages.h"

#define LARGEST_COPY (1024 * MIB) /* the answer counts bytes in 32 bits */

static long handle_read(struct call *call)
{
	const struct record_request *record = &call->rq.record;
	struct handle *handle = call->at.handle;

	long r = handle_enter(handle, O_DIRECT | O_NOATIME, call->flags);
	if (r < 0)
		return r;

	r = backing_read(call->rq.backing, handle->fd, call->rq.scratch,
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

static long write_part(struct call *call, off_t start, off_t end)
{
	return backing_write(call->rq.backing, call->at.handle->fd,
			     (const char *)call->data + (start - call->rq.record.offset),
			     end - start, start, sync_flags(call->flags));
}

/* An application deals with a short write itself. Writeback would take it for a whole one. */
static long write_back(struct call *call)
{
	off_t end = pages_writeback_end(call);
	if (end < 0)
		return end;

	for (off_t at = call->access.start, run_end;
	     run_end = pages_next_run(call, &at, end), at < end;) {
		long r = write_part(call, at, run_end);
		if (r <= 0)
			return r < 0 ? r : -EIO;
		at += r;
	}
	return (long)call->rq.record.size;
}

static long handle_write(struct call *call)
{
	long r = handle_enter(call->at.handle, O_APPEND | O_DIRECT, call->flags);

	/* A file with the append-only attribute keeps O_APPEND, and is only ever appended to. */
	if (r == -EPERM && call->fs->config->cache == CACHE_WRITEBACK && !call->rq.record.writeback)
		r = handle_enter(call->at.handle, O_DIRECT, call->flags);
	if (r < 0)
		return r;

	r = call->rq.record.writeback ? write_back(call)
				      : write_part(call, call->access.start, call->access.end);
	handle_leave(call->at.handle);
	return r;
}

static long handle_fallocate(struct call *call)
{
	const struct record_request *record = &call->rq.record;

	return backing_fallocate(call->rq.backing, call->at.handle->fd, (int)record->flags,
				 record->offset, (off_t)record->size);
}

static bool may_have_dirty_pages(const struct call *call)
{
	const struct handle *handle;
	bool writable = false;

	nodes_lock(&call->fs->nodes);
	LIST_FOREACH(handle, &call->at.node->handles, link)
		writable |= handle->writable;
	nodes_unlock(&call->fs->nodes);
	return writable;
}

static long handle_lseek(struct call *call)
{
	const struct record_request *record = &call->rq.record;

	/* The kernel asks without writing its dirty pages, which cp would then skip as holes. */
	if (may_have_dirty_pages(call))
		request_write_back(&call->rq, call->at.id, record->offset);

	call->offset = BACKING_SYSCALL(
		call->rq.backing, lseek(call->at.handle->fd, record->offset, (int)record->flags));
	return MIN(call->offset, 0);
}

/*
 * After a copy the kernel throws away every page that it touched, dirty or not, and with them what
 * a mapping has stored beside the copy. Told that we cannot, it copies by reads and writes.
 */
static long handle_copy(struct call *call)
{
	off_t from = call->rq.record.offset;
	off_t to = call->rq.record.new_offset;

	if (pages_may_be_mapped(call->access.contents))
		return -EXDEV;

	long r = handle_enter(call->to.handle, O_APPEND, 0);
	if (r < 0)
		return r;

	r = BACKING_SYSCALL(call->rq.backing,
			    copy_file_range(call->at.handle->fd, &from, call->to.handle->fd, &to,
					    MIN(call->rq.record.size, LARGEST_COPY), 0));
	handle_leave(call->to.handle);

	/* Its first page may have been faulted in meanwhile. Copying again does no harm. */
	return pages_may_be_mapped(call->access.contents) ? -EXDEV : r;
}

static long handle_fsync(struct call *call)
{
	long r = backing_fsync(call->rq.backing, call->at.handle->fd, call->rq.record.datasync);

	return r < 0 ? r : pages_check_losses(call->at.handle);
}

void on_read(fuse_req_t fuse, fuse_ino_t node, size_t size, off_t offset,
	     struct fuse_file_info *file)
{
	struct call call;

	call_init(&call, fuse, OP_READ, node, file);
	call_set_range(&call, offset, size);
	call.flags = file->flags;

	/* The kernel names a lock owner only for transfers to and from the caller's own memory. */
	if (!file->lock_owner)
		access_describe(&call, ACCESS_PAGE_READ, offset, size);
	call.rq.overlaps = !call.at.handle->direct_io || file->flags & O_DIRECT;
	call_serve(&call, handle_read);
}

void on_write(fuse_req_t fuse, fuse_ino_t node, const char *data, size_t size, off_t offset,
	      struct fuse_file_info *file)
{
	struct call call;

	call_init(&call, fuse, OP_WRITE, node, file);
	call_set_range(&call, offset, size);
	access_describe(&call,
			file->writepage    ? ACCESS_WRITEBACK
			: file->lock_owner ? ACCESS_CHANGE
					   : ACCESS_CACHED_WRITE,
			offset, size);
	call.rq.cache_is_ahead = call.access.kind == ACCESS_CACHED_WRITE;
	call.data = data;
	call.flags = file->writepage ? 0 : file->flags;

	/* With a writeback cache it is the kernel that knows where the file ends. */
	if (call.fs->config->cache == CACHE_WRITEBACK && !call.at.handle->direct_io)
		call.flags &= ~O_APPEND;
	call.rq.overlaps = file->writepage || file->flags & O_DIRECT;
	call.rq.record.writeback = call.rq.for_opener = file->writepage;
	call_serve(&call, handle_write);
}

void on_fallocate(fuse_req_t fuse, fuse_ino_t node, int mode, off_t offset, off_t length,
		  struct fuse_file_info *file)
{
	struct call call;

	call_init(&call, fuse, OP_FALLOCATE, node, file);
	call_set_range(&call, offset, length);
	if (mode)
		call_set_flags(&call, mode);
	if (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		access_describe(&call, ACCESS_CHANGE, offset, length);
	call_serve(&call, handle_fallocate);
}

void on_lseek(fuse_req_t fuse, fuse_ino_t node, off_t offset, int whence,
	      struct fuse_file_info *file)
{
	struct call call;

	call_init(&call, fuse, OP_LSEEK, node, file);
	call.rq.record.has |= HAS_OFFSET;
	call.rq.record.offset = offset;
	call_set_flags(&call, whence);
	call_serve(&call, handle_lseek);
}

void on_copy_file_range(fuse_req_t fuse, fuse_ino_t node, off_t offset, struct fuse_file_info *file,
			fuse_ino_t new_node, off_t new_offset, struct fuse_file_info *new_file,
			size_t length, int flags)
{
	struct call call;

	(void)flags; /* the kernel allows none */
	call_init(&call, fuse, OP_COPY_FILE_RANGE, node, file);
	call.to = (struct operand){.id = new_node, .handle = call_handle_of(new_file)};
	call_set_range(&call, offset, length);
	call.rq.record.has |= HAS_NEW_OFFSET;
	call.rq.record.new_offset = new_offset;
	access_describe(&call, ACCESS_CHANGE, new_offset, MIN(length, LARGEST_COPY));
	call_serve(&call, handle_copy);
}

static void serve_fsync(fuse_req_t fuse, enum op op, fuse_ino_t node, bool datasync,
			const struct fuse_file_info *file)
{
	struct call call;

	call_init(&call, fuse, op, node, file);
	call.rq.record.datasync = datasync;
	call_serve(&call, handle_fsync);
}

void on_fsync(fuse_req_t fuse, fuse_ino_t node, int datasync, struct fuse_file_info *file)
{
	serve_fsync(fuse, OP_FSYNC, node, datasync, file);
}

void on_fsyncdir(fuse_req_t fuse, fuse_ino_t node, int datasync, struct fuse_file_info *file)
{
	serve_fsync(fuse, OP_FSYNCDIR, node, datasync, file);
}
