/* Syncs, locks, ioctls and mappings. */
#include <linux/stat.h>
#include <stdarg.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "library/calls/call.h"

/* A directory need not have been opened as one. */
static enum op sync_op(int fd)
{
	struct statx file = {0};

	if (call_traced_file(fd))
		SYSTEM(statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &file);
	return S_ISDIR(file.stx_mode) ? OP_FSYNCDIR : OP_FSYNC;
}

#define SYNC(how) (&(struct call_values){.op = sync_op(fd), .traits = (how)})

WRAP(int, fsync, (int fd), (fd), FD(fd), SYNC(0))
WRAP(int, fdatasync, (int fd), (fd), FD(fd), SYNC(CALL_DATASYNC))
WRAP(int, syncfs, (int fd), (fd), FD(fd), DOES(FSYNC))
WRAP(int, sync_file_range, (int fd, off_t offset, off_t size, unsigned flags),
     (fd, offset, size, flags), FD(fd), DOES(FSYNC, .traits = CALL_DATASYNC))

#define FALLOCATE(how)                                                                             \
	DOES(FALLOCATE,                                                                            \
	     .has = ((how) ? HAS_FLAGS : 0) |                                                      \
		    (offset >= 0 && size >= 0 ? HAS_OFFSET | HAS_SIZE : 0),                        \
	     .flags = (uint32_t)(how), .offset = offset, .size = (uint64_t)size)

static void lock_begin(struct call *call, int fd, int command, const struct flock *lock)
{
	bool asks = command == F_GETLK || command == F_OFD_GETLK;
	bool waits = command == F_SETLKW || command == F_OFD_SETLKW;

	if (!(asks || waits || command == F_SETLK || command == F_OFD_SETLK) ||
	    !call_traced_file(fd) || !paths_is_readable(lock))
		return;

	int64_t start = lock->l_start + MIN(lock->l_len, 0) +
			(lock->l_whence == SEEK_CUR ? SYSTEM(lseek, fd, 0, SEEK_CUR) : 0);
	bool placed = lock->l_whence != SEEK_END && start >= 0;
	call_begin(call, FD(fd),
		   &(struct call_values){
			   .op = asks ? OP_GETLK : OP_SETLK,
			   .has = (placed ? HAS_OFFSET : 0) | HAS_SIZE,
			   .lock = lock->l_type == F_RDLCK   ? LOCK_TO_READ
				   : lock->l_type == F_WRLCK ? LOCK_TO_WRITE
							     : LOCK_TO_UNLOCK,
			   .traits = waits && lock->l_type != F_UNLCK ? CALL_WAITS : 0,
			   .offset = start,
			   .size = (uint64_t)llabs(lock->l_len),
		   });
}

static void control_end(struct call *call, int fd, int command, long argument, int result)
{
	struct open_file *file = command == F_SETFL && result == 0 ? call_traced_file(fd) : NULL;

	call_end(call, result);
	if (command == F_DUPFD || command == F_DUPFD_CLOEXEC)
		files_duplicate(fd, result);
	if (file && file->appends != !!(argument & O_APPEND)) {
		file->appends = argument & O_APPEND;
		file->position = POSITION_ASKED;
	}
}

#define LAST_ARGUMENT(after)                                                                       \
	va_list rest;                                                                              \
	va_start(rest, after);                                                                     \
	void *argument = va_arg(rest, void *);                                                     \
	va_end(rest)

static void lockf_begin(struct call *call, int fd, int command, off_t size)
{
	lock_begin(call, fd,
		   command == F_TEST   ? F_GETLK
		   : command == F_LOCK ? F_SETLKW
				       : F_SETLK,
		   &(struct flock){.l_type = command == F_ULOCK ? F_UNLCK : F_WRLCK,
				   .l_whence = SEEK_CUR,
				   .l_len = size});
}

void calls_note_mapping(int fd, int flags, const void *result)
{
	const struct open_file *file = flags & MAP_ANONYMOUS || fd < 0 || result == MAP_FAILED
					       ? NULL
					       : call_traced_file(fd);

	if (file)
		calls_tell_unseen(UNSEEN_MAPPING, file);
}

#define WRAP_SIZED(bits)                                                                           \
	WRAP(int, fallocate##bits, (int fd, int how, off_t offset, off_t size),                    \
	     (fd, how, offset, size), FD(fd), FALLOCATE(how))                                      \
	WRAP_AROUND(int, call.fault, posix_fallocate##bits, (int fd, off_t offset, off_t size),    \
		    (fd, offset, size), call_begin(&call, FD(fd), FALLOCATE(0)),                   \
		    call_record(&call, -result))                                                   \
	WRAP_AROUND(int, -1, fcntl##bits, (int fd, int command, ...), (fd, command, argument),     \
		    LAST_ARGUMENT(command);                                                        \
		    lock_begin(&call, fd, command, argument),                                      \
		    control_end(&call, fd, command, (long)argument, result))                       \
	WRAP_AROUND(int, -1, lockf##bits, (int fd, int command, off_t size), (fd, command, size),  \
		    lockf_begin(&call, fd, command, size), call_end(&call, result))                \
	WRAP_AROUND(void *, MAP_FAILED, mmap##bits,                                                \
		    (void *place, size_t size, int rights, int flags, int fd, off_t offset),       \
		    (place, size, rights, flags, fd, offset), ,                                    \
		    calls_note_mapping(fd, flags, result))

WRAP_SIZED()
WRAP_SIZED(64)

WRAP(int, flock, (int fd, int how), (fd, how), FD(fd),
     DOES(FLOCK,
	  .lock = how & LOCK_UN   ? LOCK_TO_UNLOCK
		  : how & LOCK_SH ? LOCK_TO_READ
				  : LOCK_TO_WRITE,
	  .traits = how & (LOCK_NB | LOCK_UN) ? 0 : CALL_WAITS))

WRAP_AROUND(int, -1, ioctl, (int fd, unsigned long command, ...), (fd, command, argument),
	    LAST_ARGUMENT(command);
	    call_begin(&call, FD(fd), DOES(IOCTL, .has = HAS_COMMAND, .flags = (uint32_t)command)),
	    call_end(&call, result))
