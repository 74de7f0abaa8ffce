/* The C library's functions that we stand in for. What is not for us goes to the next in line. */
#include <dlfcn.h>
#include <linux/aio_abi.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>

#include "base/util.h"
#include "library/shortcut/grants.h"
#include "library/shortcut/transfer.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)

/* The next definition is found at load time, since dlsym() must not run in a signal handler. */
#define ENTRY(type, name, parameters)                                                              \
	__attribute__((visibility("default"))) type name parameters;                               \
	static __typeof__(name) *next_##name;                                                      \
	__attribute__((constructor)) static void find_##name(void)                                 \
	{                                                                                          \
		next_##name = (__typeof__(name) *)dlsym(RTLD_NEXT, #name);                         \
	}                                                                                          \
	type name parameters

/* Another library's constructor may call before ours has run. */
#define NEXT(name) (next_##name ? next_##name : (find_##name(), next_##name))

#define TRANSFER(name, parameters, arguments, valid, ...)                                          \
	ENTRY(ssize_t, name, parameters)                                                           \
	{                                                                                          \
		ssize_t result;                                                                    \
                                                                                                   \
		if ((valid) && transfer_try(&(struct attempt){.fd = fd, __VA_ARGS__}, &result))    \
			return result;                                                             \
		return NEXT(name) arguments;                                                       \
	}

#define BUFFER .parts = &(struct iovec){(void *)data, size}, .count = 1
#define VECTOR .parts = parts, .count = count, .is_vector = true
#define AT_OFFSET .positioned = true, .offset = offset

/* clang-format off */
#define PLAIN(name, type, ...)                                                                     \
	TRANSFER(name, (int fd, type data, size_t size), (fd, data, size), true, BUFFER, __VA_ARGS__)
#define POSITIONED(name, type, ...)                                                                \
	TRANSFER(name, (int fd, type data, size_t size, off_t offset), (fd, data, size, offset),   \
		 true, BUFFER, AT_OFFSET, __VA_ARGS__)
#define CHECKED_POSITIONED(name)                                                                   \
	TRANSFER(name, (int fd, void *data, size_t size, off_t offset, size_t room),               \
		 (fd, data, size, offset, room), size <= room, BUFFER, AT_OFFSET)
#define PLAIN_VECTOR(name, ...)                                                                    \
	TRANSFER(name, (int fd, const struct iovec *parts, int count), (fd, parts, count), true,   \
		 VECTOR, __VA_ARGS__)
#define POSITIONED_VECTOR(name, ...)                                                               \
	TRANSFER(name, (int fd, const struct iovec *parts, int count, off_t offset),               \
		 (fd, parts, count, offset), true, VECTOR, AT_OFFSET, __VA_ARGS__)
#define FLAGGED_VECTOR(name, ...)                                                                  \
	TRANSFER(name, (int fd, const struct iovec *parts, int count, off_t offset, int flags),    \
		 (fd, parts, count, offset, flags), true, VECTOR, .positioned = offset != -1,      \
		 .offset = offset == -1 ? 0 : offset, .flags = flags, __VA_ARGS__)

PLAIN(read, void *, .writes = false)
PLAIN(write, const void *, .writes = true)
POSITIONED(pread, void *, .writes = false)
POSITIONED(pread64, void *, .writes = false)
POSITIONED(pwrite, const void *, .writes = true)
POSITIONED(pwrite64, const void *, .writes = true)
TRANSFER(__read_chk, (int fd, void *data, size_t size, size_t room), (fd, data, size, room),
	 size <= room, BUFFER)
CHECKED_POSITIONED(__pread_chk)
CHECKED_POSITIONED(__pread64_chk)
PLAIN_VECTOR(readv, .writes = false)
PLAIN_VECTOR(writev, .writes = true)
POSITIONED_VECTOR(preadv, .writes = false)
POSITIONED_VECTOR(preadv64, .writes = false)
POSITIONED_VECTOR(pwritev, .writes = true)
POSITIONED_VECTOR(pwritev64, .writes = true)
FLAGGED_VECTOR(preadv2, .writes = false)
FLAGGED_VECTOR(preadv64v2, .writes = false)
FLAGGED_VECTOR(pwritev2, .writes = true)
FLAGGED_VECTOR(pwritev64v2, .writes = true)

/* An allocator maps memory while dlsym() is asking it for some. */
#define MAPPING(name)                                                                              \
	ENTRY(void *, name, (void *address, size_t size, int access, int flags, int fd, off_t at)) \
	{                                                                                          \
		if (!(flags & MAP_ANONYMOUS))                                                      \
			transfer_recall(fd);                                                       \
		return next_##name ? next_##name(address, size, access, flags, fd, at)             \
				   : (void *)syscall(SYS_mmap, address, size, access, flags, fd, at); \
	}

#define FROM_FILE(name, parameters, arguments)                                                     \
	ENTRY(ssize_t, name, parameters)                                                           \
	{                                                                                          \
		transfer_reach(from, UINT64_MAX);                                                  \
		return NEXT(name) arguments;                                                       \
	}

#define REPLACING(name, parameters, arguments)                                                     \
	ENTRY(int, name, parameters)                                                               \
	{                                                                                          \
		int error = errno;                                                                 \
                                                                                                   \
		grants_vacate(to);                                                                 \
		errno = error;                                                                     \
		return after_closing(to, NEXT(name) arguments);                                    \
	}

#define HANDLING(name)                                                                             \
	ENTRY(sighandler_t, name, (int number, sighandler_t handler))                              \
	{                                                                                          \
		transfer_note_handler(number, handler);                                            \
		return NEXT(name)(number, handler);                                                \
	}

/* Ours is closed after the program's, which thus hears of any error that the store has kept. */
static int after_closing(int fd, int result)
{
	int error = errno;

	grants_closed(fd);
	errno = error;
	return result;
}

MAPPING(mmap)
MAPPING(mmap64)
FROM_FILE(sendfile, (int to, int from, off_t *at, size_t size), (to, from, at, size))
FROM_FILE(sendfile64, (int to, int from, off_t *at, size_t size), (to, from, at, size))
FROM_FILE(splice, (int from, off_t *at, int to, off_t *to_at, size_t size, unsigned flags),
	  (from, at, to, to_at, size, flags))
FROM_FILE(copy_file_range, (int from, off_t *at, int to, off_t *to_at, size_t size, unsigned flags),
	  (from, at, to, to_at, size, flags))
REPLACING(dup2, (int from, int to), (from, to))
REPLACING(dup3, (int from, int to, int flags), (from, to, flags))
HANDLING(signal)
HANDLING(bsd_signal)
HANDLING(sysv_signal)
HANDLING(__sysv_signal)

ENTRY(int, sigaction, (int number, const struct sigaction *action, struct sigaction *before))
{
	if (action)
		transfer_note_handler(number, action->sa_handler);
	return NEXT(sigaction)(number, action, before);
}

ENTRY(int, close, (int fd))
{
	return after_closing(fd, NEXT(close)(fd));
}

/* libaio's, which returns a negative errno. It may be in a scope that dlsym() does not search. */
ENTRY(int, io_submit, (void *context, long count, struct iocb **blocks))
{
	for (long i = 0; blocks && i < count; i++) {
		const struct iocb *block = blocks[i];

		if (block && block->aio_lio_opcode == IOCB_CMD_PREAD)
			transfer_reach((int)block->aio_fildes, block->aio_offset + block->aio_nbytes);
		else if (block && block->aio_lio_opcode == IOCB_CMD_PREADV)
			transfer_reach((int)block->aio_fildes, UINT64_MAX);
	}
	return next_io_submit ? next_io_submit(context, count, blocks)
			      : (int)or_errno(syscall(SYS_io_submit, context, count, blocks));
}
/* clang-format on */

__attribute__((constructor)) static void start(void)
{
	int error = errno;

	grants_init();
	dlerror();
	errno = error;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)
