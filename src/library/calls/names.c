/* Calls that make, remove and look at names, and those on attributes. */
#include "library/calls/names.h"

#include <stdio.h>
#include <sys/stat.h>

void removal_end(struct call *call, long result)
{
	if (call->frame && result == 0) {
		call_stop_clock(call);
		files_follow_rename(call_path(call), (struct path){0}, false);
	}
	call_end(call, result);
}

void rename_end(struct call *call, long result)
{
	if (result == 0)
		paths_forget_links(false);
	if (call->frame && result == 0) {
		const struct call_frame *frame = call->frame;
		struct path from = call_path(call);
		struct path to = {from.text + from.length,
				  frame->entry.values_length - sizeof(frame->values) - from.length};

		call_stop_clock(call);
		if (from.length && to.length &&
		    (from.length != to.length || memcmp(from.text, to.text, to.length) != 0))
			files_follow_rename(from, to, frame->values.flags & RENAME_EXCHANGE);
		if (paths_is_within(paths_working_directory(), from) ||
		    paths_is_within(paths_working_directory(), to))
			paths_follow_chdir();
	}
	call_end(call, result);
}

#define MODE(bits) .has = HAS_MODE, .mode = (bits)
#define ACCESS(bits) DOES(ACCESS, .has = HAS_FLAGS, .flags = (uint32_t)(bits))
#define CHMOD DOES(CHMOD, MODE(mode & 07777), .set = SET_MODE)
#define UTIMENS DOES(UTIMENS, .set = SET_ATIME | SET_MTIME)
#define TRUNCATE                                                                                   \
	DOES(TRUNCATE, .has = size >= 0 ? HAS_SIZE : 0, .size = (uint64_t)size, .set = SET_SIZE)
#define CHOWN                                                                                      \
	DOES(CHOWN, .has = (uid + 1 ? HAS_OWNER : 0) | (gid + 1 ? HAS_GROUP : 0), .owner = uid,    \
	     .group = gid, .set = (uid + 1 ? SET_UID : 0) | (gid + 1 ? SET_GID : 0))

/* Before glibc 2.33, the forms with a version were the only ones. */
#define WRAP_SIZED(bits)                                                                           \
	WRAP(int, stat##bits, (const char *name, void *out), (name, out), PATH(name), DOES(STAT))  \
	WRAP(int, lstat##bits, (const char *name, void *out), (name, out), PATH(name), DOES(STAT)) \
	WRAP(int, fstat##bits, (int fd, void *out), (fd, out), FD(fd), DOES(STAT))                 \
	WRAP(int, fstatat##bits, (int at, const char *name, void *out, int flags),                 \
	     (at, name, out, flags), AT_WITH(at, name, flags), DOES(STAT))                         \
	WRAP(int, __xstat##bits, (int version, const char *name, void *out), (version, name, out), \
	     PATH(name), DOES(STAT))                                                               \
	WRAP(int, __lxstat##bits, (int version, const char *name, void *out),                      \
	     (version, name, out), PATH(name), DOES(STAT))                                         \
	WRAP(int, __fxstat##bits, (int version, int fd, void *out), (version, fd, out), FD(fd),    \
	     DOES(STAT))                                                                           \
	WRAP(int, __fxstatat##bits, (int version, int at, const char *name, void *out, int flags), \
	     (version, at, name, out, flags), AT_WITH(at, name, flags), DOES(STAT))                \
	WRAP(int, statfs##bits, (const char *name, void *out), (name, out), PATH(name),            \
	     DOES(STATFS))                                                                         \
	WRAP(int, statvfs##bits, (const char *name, void *out), (name, out), PATH(name),           \
	     DOES(STATFS))                                                                         \
	WRAP(int, fstatfs##bits, (int fd, void *out), (fd, out), FD(fd), DOES(STATFS))             \
	WRAP(int, fstatvfs##bits, (int fd, void *out), (fd, out), FD(fd), DOES(STATFS))            \
	WRAP(int, truncate##bits, (const char *name, off_t size), (name, size), PATH(name),        \
	     TRUNCATE)                                                                             \
	WRAP(int, ftruncate##bits, (int fd, off_t size), (fd, size), FD(fd), TRUNCATE)

WRAP_SIZED()
WRAP_SIZED(64)
WRAP(int, statx, (int at, const char *name, int flags, unsigned mask, void *out),
     (at, name, flags, mask, out), AT_WITH(at, name, flags), DOES(STAT))

WRAP(int, access, (const char *name, int how), (name, how), PATH(name), ACCESS(how))
WRAP(int, eaccess, (const char *name, int how), (name, how), PATH(name), ACCESS(how))
WRAP(int, euidaccess, (const char *name, int how), (name, how), PATH(name), ACCESS(how))
WRAP(int, faccessat, (int at, const char *name, int how, int flags), (at, name, how, flags),
     AT(at, name), ACCESS(how))

static void chdir_end(struct call *call, int result)
{
	call_end(call, result);
	if (result == 0 && calls_are_on() && !files_are_borrowed())
		paths_follow_chdir();
}

WRAP_AROUND(int, -1, chdir, (const char *name), (name), call_begin(&call, PATH(name), ACCESS(X_OK)),
	    chdir_end(&call, result))
WRAP_AROUND(int, -1, fchdir, (int fd), (fd), call_begin(&call, FD(fd), ACCESS(X_OK)),
	    chdir_end(&call, result))

WRAP(int, chmod, (const char *name, mode_t mode), (name, mode), PATH(name), CHMOD)
WRAP(int, lchmod, (const char *name, mode_t mode), (name, mode), PATH(name), CHMOD)
WRAP(int, fchmod, (int fd, mode_t mode), (fd, mode), FD(fd), CHMOD)
WRAP(int, fchmodat, (int at, const char *name, mode_t mode, int flags), (at, name, mode, flags),
     AT(at, name), CHMOD)
WRAP(int, chown, (const char *name, uid_t uid, gid_t gid), (name, uid, gid), PATH(name), CHOWN)
WRAP(int, lchown, (const char *name, uid_t uid, gid_t gid), (name, uid, gid), PATH(name), CHOWN)
WRAP(int, fchown, (int fd, uid_t uid, gid_t gid), (fd, uid, gid), FD(fd), CHOWN)
WRAP(int, fchownat, (int at, const char *name, uid_t uid, gid_t gid, int flags),
     (at, name, uid, gid, flags), AT(at, name), CHOWN)
WRAP(int, utime, (const char *name, const void *times), (name, times), PATH(name), UTIMENS)
WRAP(int, utimes, (const char *name, const void *times), (name, times), PATH(name), UTIMENS)
WRAP(int, lutimes, (const char *name, const void *times), (name, times), PATH(name), UTIMENS)
WRAP(int, futimes, (int fd, const void *times), (fd, times), FD(fd), UTIMENS)
WRAP(int, futimens, (int fd, const void *times), (fd, times), FD(fd), UTIMENS)
WRAP(int, futimesat, (int at, const char *name, const void *times), (at, name, times),
     ((struct operand){at, name}), UTIMENS)
WRAP(int, utimensat, (int at, const char *name, const void *times, int flags),
     (at, name, times, flags), AT(at, name), UTIMENS)

#define MKNOD(bits) DOES(MKNOD, MODE(bits))

WRAP(int, mknod, (const char *name, mode_t mode, dev_t device), (name, mode, device), PATH(name),
     MKNOD(mode))
WRAP(int, mknodat, (int at, const char *name, mode_t mode, dev_t device), (at, name, mode, device),
     AT(at, name), MKNOD(mode))
WRAP(int, __xmknod, (int version, const char *name, mode_t mode, dev_t *device),
     (version, name, mode, device), PATH(name), MKNOD(mode))
WRAP(int, __xmknodat, (int version, int at, const char *name, mode_t mode, dev_t *device),
     (version, at, name, mode, device), AT(at, name), MKNOD(mode))
WRAP(int, mkfifo, (const char *name, mode_t mode), (name, mode), PATH(name), MKNOD(mode | S_IFIFO))
WRAP(int, mkfifoat, (int at, const char *name, mode_t mode), (at, name, mode), AT(at, name),
     MKNOD(mode | S_IFIFO))

#define WRAP_MKDIR(function, parameters, arguments, operand)                                       \
	WRAP_AROUND(int, -1, function, parameters, arguments,                                      \
		    call_begin(&call, operand, DOES(MKDIR, MODE(mode & 07777))),                   \
		    (call_end(&call, result), paths_forget_links(true)))

WRAP_MKDIR(mkdir, (const char *name, mode_t mode), (name, mode), PATH(name))
WRAP_MKDIR(mkdirat, (int at, const char *name, mode_t mode), (at, name, mode), AT(at, name))

DEFINE(char *, mkdtemp, (char *name))
{
	const size_t chosen = strlen("XXXXXX");
	struct call call = {0};

	call_begin(&call, PATH(name), DOES(MKDIR, MODE(0700)));
	char *made = UNLESS_FAULT(call, NULL, NEXT(mkdtemp)(name));
	if (made && call.frame)
		memcpy(call.frame->text + call_path(&call).length - chosen,
		       made + strlen(made) - chosen, chosen);
	call_end(&call, made ? 0 : -1);
	return made;
}

#define WRAP_REMOVAL(function, parameters, arguments, operand, values)                             \
	WRAP_AROUND(int, -1, function, parameters, arguments, call_begin(&call, operand, values),  \
		    removal_end(&call, result))

WRAP_REMOVAL(unlink, (const char *name), (name), PATH(name), DOES(UNLINK))
WRAP_REMOVAL(rmdir, (const char *name), (name), PATH(name), DOES(RMDIR))
WRAP_REMOVAL(unlinkat, (int at, const char *name, int flags), (at, name, flags), AT(at, name),
	     flags &AT_REMOVEDIR ? DOES(RMDIR) : DOES(UNLINK))

/* It tries unlink() first, and leaves that call's errno if the name was a directory's. */
DEFINE(int, remove, (const char *name))
{
	struct call call = {0};
	int before = errno;

	if (call_begin(&call, PATH(name), DOES(UNLINK)))
		errno = 0;
	int result = UNLESS_FAULT(call, -1, NEXT(remove)(name));
	if (call.frame && (errno == EISDIR || errno == ENOTEMPTY))
		call.frame->values.op = OP_RMDIR;
	errno = errno ?: before;
	removal_end(&call, result);
	return result;
}

#define TWO_AT int from_at, const char *from, int to_at, const char *to
#define WRAP_TWO(function, parameters, arguments, from_at, to_at, values, end)                     \
	WRAP_AROUND(int, -1, function, parameters, arguments,                                      \
		    call_begin_with_two(&call, AT(from_at, from), AT(to_at, to), values),          \
		    end(&call, result))

WRAP_TWO(rename, (const char *from, const char *to), (from, to), AT_FDCWD, AT_FDCWD, DOES(RENAME),
	 rename_end)
WRAP_TWO(renameat, (TWO_AT), (from_at, from, to_at, to), from_at, to_at, DOES(RENAME), rename_end)
WRAP_TWO(renameat2, (TWO_AT, unsigned flags), (from_at, from, to_at, to, flags), from_at, to_at,
	 DOES(RENAME, .has = flags ? HAS_FLAGS : 0, .flags = flags), rename_end)
WRAP_TWO(link, (const char *from, const char *to), (from, to), AT_FDCWD, AT_FDCWD, DOES(LINK),
	 call_end)
WRAP_TWO(linkat, (TWO_AT, int flags), (from_at, from, to_at, to, flags), from_at, to_at, DOES(LINK),
	 call_end)

#define WRAP_SYMLINK(function, parameters, arguments, operand)                                     \
	WRAP_AROUND(int, -1, function, parameters, arguments,                                      \
		    call_begin_with_text(&call, operand, target, DOES(SYMLINK)),                   \
		    (call_end(&call, result), paths_forget_links(false)))

WRAP_SYMLINK(symlink, (const char *target, const char *name), (target, name), PATH(name))
WRAP_SYMLINK(symlinkat, (const char *target, int at, const char *name), (target, at, name),
	     AT(at, name))
WRAP_COUNTED(readlink, (const char *name, char *out, size_t size), (name, out, size), PATH(name),
	     DOES(READLINK))
WRAP_COUNTED(readlinkat, (int at, const char *name, char *out, size_t size), (at, name, out, size),
	     AT(at, name), DOES(READLINK))
WRAP_COUNTED(__readlink_chk, (const char *name, char *out, size_t size, size_t room),
	     (name, out, size, room), PATH(name), DOES(READLINK))
WRAP_COUNTED(__readlinkat_chk, (int at, const char *name, char *out, size_t size, size_t room),
	     (at, name, out, size, room), AT(at, name), DOES(READLINK))

#define WRAP_REALPATH(function, parameters, arguments)                                             \
	WRAP_AROUND(char *, NULL, function, parameters, arguments,                                 \
		    call_begin(&call, PATH(name), DOES(LOOKUP)), call_end(&call, result ? 0 : -1))

WRAP_REALPATH(realpath, (const char *name, char *out), (name, out))
WRAP_REALPATH(__realpath_chk, (const char *name, char *out, size_t room), (name, out, room))
WRAP_REALPATH(canonicalize_file_name, (const char *name), (name))

#define WRAP_XATTR(type, function, parameters, arguments, operand, values)                         \
	WRAP_AROUND(type, -1, function, parameters, arguments,                                     \
		    call_begin_with_text(&call, operand, key, values),                             \
		    call_end_counted(&call, result))
#define SIZED .has = HAS_SIZE, .size = size
#define WRAP_XATTRS(prefix, type, operand)                                                         \
	WRAP_XATTR(ssize_t, prefix##getxattr,                                                      \
		   (type file, const char *key, void *out, size_t size), (file, key, out, size),   \
		   operand, DOES(GETXATTR, SIZED))                                                 \
	WRAP_XATTR(int, prefix##setxattr,                                                          \
		   (type file, const char *key, const void *value, size_t size, int flags),        \
		   (file, key, value, size, flags), operand,                                       \
		   DOES(SETXATTR, .has = HAS_SIZE | HAS_FLAGS, .size = size,                       \
			.flags = (uint32_t)flags))                                                 \
	WRAP_XATTR(int, prefix##removexattr, (type file, const char *key), (file, key), operand,   \
		   DOES(REMOVEXATTR))                                                              \
	WRAP_COUNTED(prefix##listxattr, (type file, char *out, size_t size), (file, out, size),    \
		     operand, DOES(LISTXATTR, SIZED))

WRAP_XATTRS(, const char *, PATH(file))
WRAP_XATTRS(l, const char *, PATH(file))
WRAP_XATTRS(f, int, FD(file))
