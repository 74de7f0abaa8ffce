/*
 * Preloaded, makes what is below $IMITATED_DIR behave as $IMITATED_STORE, lustre or beegfs, in the
 * ways that concern flowfs. Its numbers are spelt out, so that they check flowfs's own.
 *
 * A file's layout is its attribute user.layout. Each trip to Lustre's object servers adds a byte to
 * the file $IMITATED_DIR.trips. An ioctl waits for as long as $IMITATED_DIR.hung exists, having
 * made $IMITATED_DIR.waiting. With $IMITATED_TABLE, that file is the mount table, and user.lov
 * stands for lustre.lov.
 */
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#define LAYOUT "user.layout"
#define DELAY (O_NOCTTY | O_ASYNC)
#define PLAIN_MAGIC 0x0BD10BD0
#define POOL_MAGIC 0x0BD30BD0
#define OBJECT_SIZE 24
#define MAX_OBJECTS 2000

/* The argument after LAST. */
#define OPTIONAL(last, type)                                                                       \
	({                                                                                         \
		va_list list;                                                                      \
		va_start(list, last);                                                              \
		type value = va_arg(list, type);                                                   \
		va_end(list);                                                                      \
		value;                                                                             \
	})

struct layout {
	uint32_t magic, pattern;
	uint64_t object[2];
	uint32_t size;
	uint16_t count, offset;
	char rest[16 + MAX_OBJECTS * OBJECT_SIZE];
};

struct path {
	char text[PATH_MAX];
};

static struct path path_of(int fd)
{
	struct path path = {0};
	char link[32];

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	syscall(SYS_readlinkat, AT_FDCWD, link, path.text, sizeof(path.text) - 1);
	return path;
}

static bool is_on(int fd, const char *store)
{
	const char *top = getenv("IMITATED_DIR");
	const char *imitated = getenv("IMITATED_STORE");
	if (!top || !imitated || strcmp(imitated, store) != 0)
		return false;

	struct path path = path_of(fd);
	size_t length = strlen(top);
	return strncmp(path.text, top, length) == 0 && strchr("/", path.text[length]);
}

/* Whether the file of that suffix is there, or with O_CREAT, adds a byte to it. */
static bool signal_file(const char *suffix, int flags)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "%s.%s", getenv("IMITATED_DIR"), suffix);
	long fd = syscall(SYS_openat, AT_FDCWD, path.text, flags | O_WRONLY | O_APPEND, 0666);
	if (fd >= 0 && flags)
		syscall(SYS_write, fd, "x", 1);
	return fd >= 0 && syscall(SYS_close, fd) == 0;
}

static int fail(int error)
{
	errno = error;
	return -1;
}

/* Fails where the kernel's access to an argument would. */
static int copy(void *to, const void *from, size_t size)
{
	struct iovec local = {to, size}, remote = {(void *)from, size};
	long r = syscall(SYS_process_vm_readv, getpid(), &local, 1L, &remote, 1L, 0L);

	return r == (long)size ? 0 : fail(EFAULT);
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
			 const struct iovec *remote, unsigned long remote_count,
			 unsigned long flags)
{
	if (signal_file("no-ptrace", 0))
		return fail(EPERM);
	return syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
}

int fstatfs64(int fd, struct statfs64 *about)
{
	int r = (int)syscall(SYS_fstatfs, fd, about);

	if (r == 0 && is_on(fd, "lustre"))
		about->f_type = 0x0BD00BD0;
	if (r == 0 && is_on(fd, "beegfs"))
		about->f_type = 0x19830326;
	return r;
}

int statx(int fd, const char *path, int flags, unsigned mask, struct statx *found)
{
	int r = (int)syscall(SYS_statx, fd, path, flags, mask, found);

	if (r < 0 || !S_ISREG(found->stx_mode) || !is_on(fd, "lustre"))
		return r;
	if (flags & AT_STATX_DONT_SYNC || !(mask & (STATX_SIZE | STATX_BLOCKS | STATX_MTIME)))
		found->stx_size = 0;
	else
		signal_file("trips", O_CREAT);
	return 0;
}

int name_to_handle_at(int fd, const char *name, struct file_handle *handle, int *mount, int flags)
{
	int r = (int)syscall(SYS_name_to_handle_at, fd, name, handle, mount, flags);
	struct path path = path_of(fd);
	struct stat parent;

	if (r < 0 || !is_on(fd, "beegfs"))
		return r;
	*strrchr(path.text, '/') = 0;
	if (stat(path.text, &parent) == 0) {
		memcpy(handle->f_handle + handle->handle_bytes, &parent.st_ino, sizeof(ino_t));
		handle->handle_bytes += sizeof(ino_t);
	}
	return 0;
}

int openat64(int dir, const char *name, int flags, ...)
{
	static const struct layout usual = {.magic = PLAIN_MAGIC, .size = 1 << 20, .count = 1};
	mode_t mode = flags & (O_CREAT | O_TMPFILE) ? OPTIONAL(flags, mode_t) : 0;
	int fd = (int)syscall(SYS_openat, dir, name, flags, mode);

	if (fd >= 0 && flags & O_ACCMODE && (flags & DELAY) != DELAY && is_on(fd, "lustre"))
		fsetxattr(fd, LAYOUT, &usual, 32, XATTR_CREATE);
	return fd;
}

int open64(const char *name, int flags, ...)
{
	return openat64(AT_FDCWD, name, flags,
			flags & (O_CREAT | O_TMPFILE) ? OPTIONAL(flags, mode_t) : 0);
}

FILE *fopen64(const char *name, const char *mode)
{
	const char *table = getenv("IMITATED_TABLE");
	FILE *(*next)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen64");

	return next(table && strcmp(name, "/proc/self/mountinfo") == 0 ? table : name, mode);
}

ssize_t lgetxattr(const char *path, const char *name, void *value, size_t size)
{
	bool is_layout = getenv("IMITATED_TABLE") && strcmp(name, "lustre.lov") == 0;

	return syscall(SYS_lgetxattr, path, is_layout ? "user.lov" : name, value, size);
}

int flock(int fd, int how)
{
	return is_on(fd, "lustre") ? fail(ENOSYS) : (int)syscall(SYS_flock, fd, how);
}

int fcntl64(int fd, int command, ...)
{
	if (command >= F_OFD_GETLK && command <= F_OFD_SETLKW && is_on(fd, "lustre"))
		return fail(ENOSYS);
	return (int)syscall(SYS_fcntl, fd, command, OPTIONAL(command, void *));
}

/* Gives as many objects as the caller has room for, each filled with its number. */
static int get_stripe(int fd, void *argument)
{
	struct layout layout;

	if (copy(&layout, argument, 32) < 0)
		return -1;

	size_t room = layout.count;
	ssize_t size = fgetxattr(fd, LAYOUT, &layout, 48);
	if (size < 0)
		return -1;
	for (size_t i = 0; i < room && i < layout.count; i++, size += OBJECT_SIZE)
		memset((char *)&layout + size, (int)i, OBJECT_SIZE);

	struct layout probe;
	if (copy(&probe, argument, size) < 0)
		return -1;
	memcpy(argument, &layout, size);
	return 0;
}

static int get_stripe_by_name(int dir, void *argument)
{
	int fd = (int)syscall(SYS_openat, dir, argument, O_RDONLY);
	if (fd < 0)
		return -1;

	ssize_t size = fgetxattr(fd, LAYOUT, argument, 48);
	close(fd);
	return size < 0 ? -1 : 0;
}

static int set_stripe(int fd, void *argument)
{
	struct layout layout;

	if (copy(&layout, argument, 32) < 0)
		return -1;
	if (layout.magic != PLAIN_MAGIC && layout.magic != POOL_MAGIC)
		return fail(EINVAL);

	size_t size = layout.magic == POOL_MAGIC ? 48 : 32;
	if (copy(&layout, argument, size) < 0)
		return -1;
	layout.pattern = 1;
	if (fsetxattr(fd, LAYOUT, &layout, size, XATTR_CREATE) < 0)
		return -1;
	memcpy(argument, &layout, size);
	return 0;
}

/* The result of each piece is its start plus one. */
static int advise(uint32_t (*rows)[8])
{
	if (rows[0][0] != 0x1ADF1CE0)
		return fail(EINVAL);
	for (uint32_t i = 1; i <= rows[0][1]; i++) {
		if ((uint16_t)rows[i][0] != 4)
			return fail(EINVAL);
		rows[i][6] = rows[i][2] + 1;
	}
	return 0;
}

struct new_file {
	const char *name;
	uint32_t mode, targets, chunk_size;
};

static int make_file(int dir, const struct new_file *file)
{
	const uint32_t stripe[] = {1, file->chunk_size, file->targets};
	int fd = (int)syscall(SYS_openat, dir, file->name, O_CREAT | O_EXCL | O_WRONLY, file->mode);
	if (fd < 0)
		return -1;

	int r = fsetxattr(fd, LAYOUT, stripe, 10, 0);
	close(fd);
	return r;
}

/* Each store obeys the other's numbers too, so that one that went astray would show. */
int ioctl(int fd, unsigned long command, ...)
{
	void *argument = OPTIONAL(command, void *);

	if (!is_on(fd, "lustre") && !is_on(fd, "beegfs"))
		return (int)syscall(SYS_ioctl, fd, command, argument);
	while (signal_file("hung", 0) && signal_file("waiting", O_CREAT))
		usleep(10000);

	switch ((uint32_t)command) {
	case 0x80086697:
		return fgetxattr(fd, "user.flags", argument, sizeof(int)) < 0 ? -1 : 0;
	case 0x40086698:
		return fsetxattr(fd, "user.flags", argument, sizeof(int), 0);
	case 0x4008669a:
		return set_stripe(fd, argument);
	case 0x4008669b:
		return get_stripe(fd, argument);
	case 0xc0086915:
		return get_stripe_by_name(fd, argument);
	case 0x800866ad:
		return memset(argument, 'F', 16) ? 0 : -1;
	case 0xc03066f6:
		return fsetxattr(fd, "user.directories", argument, 48, 0);
	case 0x802066fa:
		return advise(argument);
	case 0x80066616:
		memcpy(argument, "_FhGFS_", 8);
		return 0;
	case 0x800c6619:
		return fgetxattr(fd, LAYOUT, argument, 10) < 0 ? -1 : 0;
	case 0x4018661b:
		return make_file(fd, argument);
	default:
		return 0;
	}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
