/* One call, two routes, one result. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include "backing/backing.h"
#include "base/proc.h"

/* An entry to fill in, or NULL if this call has to be a system call. */
static struct io_uring_sqe *ring_entry(struct backing *backing, int opcode)
{
	struct io_uring *ring = backing->engine->opcodes[opcode] ? backing_ring(backing) : NULL;

	return ring ? io_uring_get_sqe(ring) : NULL;
}

static long ring_call(struct backing *backing)
{
	int64_t began_ns = clock_now_ns();

	backing_note_route(backing, VIA_URING);
	long result = backing_await(&backing->ring);
	backing->io_ns += clock_now_ns() - began_ns;
	return result;
}

/* FD's name in /proc/self/fd. */
static const char *fd_name(const struct fd_path *path)
{
	return strrchr(path->text, '/') + 1;
}

long backing_read(struct backing *backing, int fd, void *buffer, size_t size, off_t offset)
{
	struct io_uring_sqe *entry = ring_entry(backing, IORING_OP_READ);
	if (!entry)
		return BACKING_SYSCALL(backing, pread(fd, buffer, size, offset));

	io_uring_prep_read(entry, fd, buffer, size, offset);
	return ring_call(backing);
}

long backing_write(struct backing *backing, int fd, const void *buffer, size_t size, off_t offset,
		   int rw_flags)
{
	struct iovec vector = {(void *)buffer, size};
	struct io_uring_sqe *entry = ring_entry(backing, IORING_OP_WRITE);
	if (!entry)
		return BACKING_SYSCALL(backing, pwritev2(fd, &vector, 1, offset, rw_flags));

	io_uring_prep_write(entry, fd, buffer, size, offset);
	entry->rw_flags = rw_flags;
	return ring_call(backing);
}

long backing_fsync(struct backing *backing, int fd, bool datasync)
{
	struct io_uring_sqe *entry = ring_entry(backing, IORING_OP_FSYNC);
	if (!entry)
		return BACKING_SYSCALL(backing, datasync ? fdatasync(fd) : fsync(fd));

	io_uring_prep_fsync(entry, fd, datasync ? IORING_FSYNC_DATASYNC : 0);
	return ring_call(backing);
}

long backing_fallocate(struct backing *backing, int fd, int mode, off_t offset, off_t length)
{
	struct io_uring_sqe *entry = ring_entry(backing, IORING_OP_FALLOCATE);
	if (!entry)
		return BACKING_SYSCALL(backing, fallocate(fd, mode, offset, length));

	io_uring_prep_fallocate(entry, fd, mode, offset, length);
	return ring_call(backing);
}

long backing_ftruncate(struct backing *backing, int fd, off_t length)
{
	struct io_uring_sqe *entry = ring_entry(backing, OPCODE_FTRUNCATE);
	if (!entry)
		return BACKING_SYSCALL(backing, ftruncate(fd, length));

	io_uring_prep_rw(OPCODE_FTRUNCATE, entry, fd, NULL, 0, length);
	return ring_call(backing);
}

long backing_openat(struct backing *backing, int dir, const char *name, int flags, mode_t mode)
{
	struct io_uring_sqe *entry = ring_entry(backing, IORING_OP_OPENAT);
	if (!entry)
		return BACKING_SYSCALL(backing, openat(dir, name, flags | O_CLOEXEC, mode));

	io_uring_prep_openat(entry, dir, name, flags | O_CLOEXEC, mode);
	return ring_call(backing);
}

long backing_reopen(struct backing *backing, int fd, int flags)
{
	struct fd_path path = proc_fd_path(fd);

	return backing_openat(backing, backing->engine->proc_fds, fd_name(&path),
			      flags & ~O_NOFOLLOW, 0);
}

long backing_close(struct backing *backing, int fd)
{
	struct io_uring_sqe *entry = ring_entry(backing, IORING_OP_CLOSE);
	if (!entry)
		return BACKING_SYSCALL(backing, close(fd));

	io_uring_prep_close(entry, fd);
	return ring_call(backing);
}

long backing_statx(struct backing *backing, int fd, struct statx *attributes)
{
	struct io_uring_sqe *entry = ring_entry(backing, IORING_OP_STATX);
	if (!entry)
		return BACKING_SYSCALL(backing,
				       statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, attributes));

	io_uring_prep_statx(entry, fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, attributes);
	return ring_call(backing);
}

long backing_mkdirat(struct backing *backing, int dir, const char *name, mode_t mode)
{
	struct io_uring_sqe *entry = ring_entry(backing, IORING_OP_MKDIRAT);
	if (!entry)
		return BACKING_SYSCALL(backing, mkdirat(dir, name, mode));

	io_uring_prep_mkdirat(entry, dir, name, mode);
	return ring_call(backing);
}

long backing_unlinkat(struct backing *backing, int dir, const char *name, int flags)
{
	struct io_uring_sqe *entry = ring_entry(backing, IORING_OP_UNLINKAT);
	if (!entry)
		return BACKING_SYSCALL(backing, unlinkat(dir, name, flags));

	io_uring_prep_unlinkat(entry, dir, name, flags);
	return ring_call(backing);
}

long backing_symlinkat(struct backing *backing, const char *target, int dir, const char *name)
{
	struct io_uring_sqe *entry = ring_entry(backing, IORING_OP_SYMLINKAT);
	if (!entry)
		return BACKING_SYSCALL(backing, symlinkat(target, dir, name));

	io_uring_prep_symlinkat(entry, target, dir, name);
	return ring_call(backing);
}

long backing_renameat(struct backing *backing, int dir, const char *name, int new_dir,
		      const char *new_name, unsigned flags)
{
	struct io_uring_sqe *entry = ring_entry(backing, IORING_OP_RENAMEAT);
	if (!entry)
		return BACKING_SYSCALL(backing, renameat2(dir, name, new_dir, new_name, flags));

	io_uring_prep_renameat(entry, dir, name, new_dir, new_name, (int)flags);
	return ring_call(backing);
}

/* Through /proc, since linking a descriptor with AT_EMPTY_PATH needs a capability. */
long backing_link(struct backing *backing, int fd, int new_dir, const char *new_name)
{
	struct fd_path path = proc_fd_path(fd);
	int dir = backing->engine->proc_fds;
	struct io_uring_sqe *entry = ring_entry(backing, IORING_OP_LINKAT);
	if (!entry)
		return BACKING_SYSCALL(
			backing, linkat(dir, fd_name(&path), new_dir, new_name, AT_SYMLINK_FOLLOW));

	io_uring_prep_linkat(entry, dir, fd_name(&path), new_dir, new_name, AT_SYMLINK_FOLLOW);
	return ring_call(backing);
}

long backing_getxattr(struct backing *backing, int fd, const char *name, void *value, size_t size)
{
	struct fd_path path = proc_fd_path(fd);
	struct io_uring_sqe *entry = ring_entry(backing, IORING_OP_GETXATTR);
	if (!entry)
		return BACKING_SYSCALL(backing, getxattr(path.text, name, value, size));

	io_uring_prep_getxattr(entry, name, value, path.text, size);
	return ring_call(backing);
}

long backing_setxattr(struct backing *backing, int fd, const char *name, const void *value,
		      size_t size, int flags)
{
	struct fd_path path = proc_fd_path(fd);
	struct io_uring_sqe *entry = ring_entry(backing, IORING_OP_SETXATTR);
	if (!entry)
		return BACKING_SYSCALL(backing, setxattr(path.text, name, value, size, flags));

	io_uring_prep_setxattr(entry, name, value, path.text, flags, size);
	return ring_call(backing);
}
