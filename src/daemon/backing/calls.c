/* One call, two routes, one result. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include "base/proc.h"
#include "daemon/backing/backing.h"

#define UNAIDED_NS NS_PER_S

static bool acts_on_data(int opcode)
{
	return opcode == IORING_OP_READ || opcode == IORING_OP_WRITE || opcode == IORING_OP_FSYNC ||
	       opcode == IORING_OP_FALLOCATE || opcode == OPCODE_FTRUNCATE;
}

/* An entry to fill in, or NULL if this call has to be a system call. */
static struct io_uring_sqe *uring_entry(struct backing *backing, int opcode)
{
	if (backing->data_only && !acts_on_data(opcode))
		return NULL;
	if (backing->unaided_until_ns && clock_now_ns() < backing->unaided_until_ns)
		return NULL;
	backing->unaided_until_ns = 0;

	struct io_uring *uring = backing->engine->opcodes[opcode] ? backing_uring(backing) : NULL;

	return uring ? io_uring_get_sqe(uring) : NULL;
}

static long uring_call(struct backing *backing)
{
	int64_t began_ns = clock_now_ns();

	backing_note_route(backing, VIA_URING);
	long result = backing_await(&backing->uring);
	backing->io_ns += clock_now_ns() - began_ns;
	return result;
}

/* The kernel cancels a call, without running it, if it cannot start a helper thread for it. */
static bool lacked_helper(struct backing *backing, long result)
{
	if (result != -ECANCELED)
		return false;
	backing->unaided_until_ns = clock_now_ns() + UNAIDED_NS;
	atomic_store_explicit(&backing->via, VIA_NONE, memory_order_relaxed);
	return true;
}

/* A store may refuse as an asynchronous call what it does as a plain one, which then decides. */
static bool was_refused(struct backing *backing, int opcode, long result)
{
	if (!acts_on_data(opcode) ||
	    (result != -EINVAL && result != -EOPNOTSUPP && result != -EAGAIN))
		return lacked_helper(backing, result);
	atomic_store_explicit(&backing->via, VIA_NONE, memory_order_relaxed);
	return true;
}

/*
 * Lustre does these only as system calls. Its refusal must not be waited for: it can come in the
 * middle of a transfer, whose first stripes are then still on their way.
 */
static bool is_unaligned_direct(int fd, const void *buffer, size_t size, off_t offset)
{
	return ((uintptr_t)buffer | size | (size_t)offset) % (size_t)getpagesize() != 0 &&
	       fcntl(fd, F_GETFL) & O_DIRECT;
}

/* PREPARE fills in "entry". CALL does the same as a system call. */
#define EITHER_ROUTE(backing, opcode, prepare, call)                                               \
	({                                                                                         \
		struct io_uring_sqe *entry = uring_entry(backing, opcode);                         \
		long uring_result_ = entry ? ((prepare), uring_call(backing)) : 0;                 \
		entry && !was_refused(backing, opcode, uring_result_)                              \
			? uring_result_                                                            \
			: BACKING_SYSCALL(backing, call);                                          \
	})

static bool obtain_helper(struct backing *backing)
{
	struct io_uring_sqe *entry =
		backing->has_helper ? NULL : uring_entry(backing, IORING_OP_NOP);

	if (entry) {
		io_uring_prep_nop(entry);
		io_uring_sqe_set_flags(entry, IOSQE_ASYNC);
		backing->has_helper = !lacked_helper(backing, backing_await(&backing->uring));
	}
	return backing->has_helper;
}

/* FD's name in /proc/self/fd. */
static const char *fd_name(const struct fd_path *path)
{
	return strrchr(path->text, '/') + 1;
}

long backing_read(struct backing *backing, int fd, void *buffer, size_t size, off_t offset)
{
	if (backing->engine->uring && is_unaligned_direct(fd, buffer, size, offset))
		return BACKING_SYSCALL(backing, pread(fd, buffer, size, offset));
	return EITHER_ROUTE(backing, IORING_OP_READ,
			    io_uring_prep_read(entry, fd, buffer, size, offset),
			    pread(fd, buffer, size, offset));
}

long backing_write(struct backing *backing, int fd, const void *buffer, size_t size, off_t offset,
		   int rw_flags)
{
	struct iovec vector = {(void *)buffer, size};

	if (backing->engine->uring && is_unaligned_direct(fd, buffer, size, offset))
		return BACKING_SYSCALL(backing, pwritev2(fd, &vector, 1, offset, rw_flags));
	return EITHER_ROUTE(
		backing, IORING_OP_WRITE,
		(io_uring_prep_write(entry, fd, buffer, size, offset), entry->rw_flags = rw_flags),
		pwritev2(fd, &vector, 1, offset, rw_flags));
}

long backing_fsync(struct backing *backing, int fd, bool datasync)
{
	return EITHER_ROUTE(backing, IORING_OP_FSYNC,
			    io_uring_prep_fsync(entry, fd, datasync ? IORING_FSYNC_DATASYNC : 0),
			    datasync ? fdatasync(fd) : fsync(fd));
}

long backing_fallocate(struct backing *backing, int fd, int mode, off_t offset, off_t length)
{
	return EITHER_ROUTE(backing, IORING_OP_FALLOCATE,
			    io_uring_prep_fallocate(entry, fd, mode, offset, length),
			    fallocate(fd, mode, offset, length));
}

long backing_ftruncate(struct backing *backing, int fd, off_t length)
{
	return EITHER_ROUTE(backing, OPCODE_FTRUNCATE,
			    io_uring_prep_rw(OPCODE_FTRUNCATE, entry, fd, NULL, 0, length),
			    ftruncate(fd, length));
}

long backing_openat(struct backing *backing, int dir, const char *name, int flags, mode_t mode)
{
	return EITHER_ROUTE(backing, IORING_OP_OPENAT,
			    io_uring_prep_openat(entry, dir, name, flags | O_CLOEXEC, mode),
			    openat(dir, name, flags | O_CLOEXEC, mode));
}

long backing_reopen(struct backing *backing, int fd, int flags)
{
	struct fd_path path = proc_fd_path(fd);

	return backing_openat(backing, backing->engine->proc_fds, fd_name(&path),
			      flags & ~O_NOFOLLOW, 0);
}

/* A close must never be repeated, so it has to be sure of a helper beforehand. */
long backing_close(struct backing *backing, int fd)
{
	struct io_uring_sqe *entry =
		obtain_helper(backing) ? uring_entry(backing, IORING_OP_CLOSE) : NULL;
	if (!entry)
		return BACKING_SYSCALL(backing, close(fd));

	io_uring_prep_close(entry, fd);
	return uring_call(backing);
}

long backing_statx(struct backing *backing, int fd, struct statx *attributes)
{
	return EITHER_ROUTE(
		backing, IORING_OP_STATX,
		io_uring_prep_statx(entry, fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, attributes),
		statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, attributes));
}

long backing_mkdirat(struct backing *backing, int dir, const char *name, mode_t mode)
{
	return EITHER_ROUTE(backing, IORING_OP_MKDIRAT,
			    io_uring_prep_mkdirat(entry, dir, name, mode),
			    mkdirat(dir, name, mode));
}

long backing_unlinkat(struct backing *backing, int dir, const char *name, int flags)
{
	return EITHER_ROUTE(backing, IORING_OP_UNLINKAT,
			    io_uring_prep_unlinkat(entry, dir, name, flags),
			    unlinkat(dir, name, flags));
}

long backing_symlinkat(struct backing *backing, const char *target, int dir, const char *name)
{
	return EITHER_ROUTE(backing, IORING_OP_SYMLINKAT,
			    io_uring_prep_symlinkat(entry, target, dir, name),
			    symlinkat(target, dir, name));
}

long backing_renameat(struct backing *backing, int dir, const char *name, int new_dir,
		      const char *new_name, unsigned flags)
{
	return EITHER_ROUTE(backing, IORING_OP_RENAMEAT,
			    io_uring_prep_renameat(entry, dir, name, new_dir, new_name, (int)flags),
			    renameat2(dir, name, new_dir, new_name, flags));
}

/* Through /proc, since linking a descriptor with AT_EMPTY_PATH needs a capability. */
long backing_link(struct backing *backing, int fd, int new_dir, const char *new_name)
{
	struct fd_path path = proc_fd_path(fd);
	int dir = backing->engine->proc_fds;

	return EITHER_ROUTE(backing, IORING_OP_LINKAT,
			    io_uring_prep_linkat(entry, dir, fd_name(&path), new_dir, new_name,
						 AT_SYMLINK_FOLLOW),
			    linkat(dir, fd_name(&path), new_dir, new_name, AT_SYMLINK_FOLLOW));
}

long backing_getxattr(struct backing *backing, int fd, const char *name, void *value, size_t size)
{
	struct fd_path path = proc_fd_path(fd);

	return EITHER_ROUTE(backing, IORING_OP_GETXATTR,
			    io_uring_prep_getxattr(entry, name, value, path.text, size),
			    getxattr(path.text, name, value, size));
}

long backing_setxattr(struct backing *backing, int fd, const char *name, const void *value,
		      size_t size, int flags)
{
	struct fd_path path = proc_fd_path(fd);

	return EITHER_ROUTE(backing, IORING_OP_SETXATTR,
			    io_uring_prep_setxattr(entry, name, value, path.text, flags, size),
			    setxattr(path.text, name, value, size, flags));
}
