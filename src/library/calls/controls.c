/* Syncs, locks, ioctls and mappings. */
#include <stdarg.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "library/calls/call.h"

WRAP(int, fsync, (int fd), (fd), FD(fd), DOES(FSYNC))
WRAP(int, fdatasync, (int fd), (fd), FD(fd), DOES(FSYNC, .traits = CALL_DATASYNC))
WRAP(int, syncfs, (int fd), (fd), FD(fd), DOES(FSYNC))
WRAP(int, sync_file_range, (int fd, off_t offset, off_t size, unsigned flags),
     (fd, offset, size, flags), FD(fd), DOES(FSYNC, .traits = CALL_DATASYNC))

#define FALLOCATE(how)                                                                             \
	DOES(FALLOCATE, .has = HAS_FLAGS | (offset >= 0 && size >= 0 ? HAS_OFFSET | HAS_SIZE : 0), \
	     .flags = (uint32_t)(how), .offset = offset, .size = (uint64_t)size)

static void lock_begin(struct call *call, int fd, int command, const struct flock *lock)
{
	bool asks = command == F_GETLK || command == F_OFD_GETLK;
	bool waits = command == F_SETLKW || command == F_OFD_SETLKW;

	if (!(asks || waits || command == F_SETLK || command == F_OFD_SETLK) ||
	    !call_traced_file(fd) || !paths_is_readable(lock))
		return;

	bool placed = lock->l_whence == SEEK_SET && lock->l_start >= 0;
	call_begin(call, FD(fd),
		   &(struct call_values){
			   .op = asks ? OP_GETLK : OP_SETLK,
			   .has = (placed ? HAS_OFFSET : 0) | (lock->l_len > 0 ? HAS_SIZE : 0),
			   .lock = lock->l_type == F_RDLCK   ? LOCK_TO_READ
				   : lock->l_type == F_WRLCK ? LOCK_TO_WRITE
							     : LOCK_TO_UNLOCK,
			   .traits = waits && lock->l_type != F_UNLCK ? CALL_WAITS : 0,
			   .offset = lock->l_start,
			   .size = (uint64_t)lock->l_len,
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

#define LOCKF                                                                                      \
	(&(struct call_values){.op = command == F_TEST ? OP_GETLK : OP_SETLK,                      \
			       .lock = command == F_ULOCK ? LOCK_TO_UNLOCK : LOCK_TO_WRITE,        \
			       .traits = command == F_LOCK ? CALL_WAITS : 0})

static void note_mapping(int fd, int flags, const void *result)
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
	WRAP(int, lockf##bits, (int fd, int command, off_t size), (fd, command, size), FD(fd),     \
	     LOCKF)                                                                                \
	WRAP_AROUND(void *, MAP_FAILED, mmap##bits,                                                \
		    (void *place, size_t size, int rights, int flags, int fd, off_t offset),       \
		    (place, size, rights, flags, fd, offset), , note_mapping(fd, flags, result))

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
