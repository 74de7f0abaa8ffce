/* Programs and runtimes use syscall() for calls that their oldest C library lacks, and some for
 * all. */
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include "library/calls/async.h"
#include "library/calls/names.h"
#include "library/calls/opens.h"
#include "library/calls/processes.h"
#include "library/calls/transfers.h"

/* These came after the oldest headers, and have the same numbers on every machine. */
#define NUMBER_IO_URING_SETUP 425
#define NUMBER_CLONE3 435
#define NUMBER_CLOSE_RANGE 436
#define NUMBER_OPENAT2 437
#define NUMBER_PIDFD_GETFD 438

DEFINE(long, syscall, (long number, long a, long b, long c, long d, long e, long f));

struct raw {
	long number, a, b, c, d, e, f;
};

static long pass(const struct raw *raw, const struct call *call)
{
	return UNLESS_FAULT(
		*call, -1,
		NEXT(syscall)(raw->number, raw->a, raw->b, raw->c, raw->d, raw->e, raw->f));
}

static long pass_open(const struct raw *raw, int at, long name, long flags, long mode)
{
	struct opening opening;

	opening_begin(&opening, AT(at, (const char *)name), (int)flags, (mode_t)mode);
	long fd = pass(raw, &opening.call);
	opening_end(&opening, fd);
	return fd;
}

static long pass_transfer(const struct raw *raw, enum op op, bool is_vector, int64_t offset,
			  long flags)
{
	struct transfer transfer;

	transfer_begin(&transfer, op, (int)raw->a, is_vector ? 0 : (size_t)raw->c, offset,
		       (int)flags);
	long result = pass(raw, &transfer.call);
	transfer_end_vector(&transfer, result, (const void *)raw->b, is_vector ? (int)raw->c : 0);
	return result;
}

static long pass_copy(const struct raw *raw, long from, long from_at, long to, long to_at,
		      long size)
{
	struct copy copy;

	copy_begin(&copy, (int)from, (const void *)from_at, (int)to, (const void *)to_at,
		   (size_t)size);
	long result = pass(raw, &copy.transfer.call);
	copy_end(&copy, result);
	return result;
}

static void begin_other(struct call *call, const struct raw *raw)
{
	const int fd = (int)raw->a;
	const char *name = (const char *)raw->b;

	switch (raw->number) {
	case SYS_close:
		closing_begin(call, fd, OP_CLOSE);
		break;
	case SYS_lseek:
		seek_begin(call, fd, raw->b, (int)raw->c);
		break;
	case SYS_fsync:
	case SYS_fdatasync:
		call_begin(call, FD(fd),
			   DOES(FSYNC, .traits = raw->number == SYS_fsync ? 0 : CALL_DATASYNC));
		break;
	case SYS_statx:
		call_begin(call, AT_WITH(fd, name, raw->c), DOES(STAT));
		break;
	case SYS_getdents64:
		call_begin(call, FD(fd), DOES(READDIR));
		break;
	case SYS_unlinkat:
		call_begin(call, AT(fd, name), raw->c & AT_REMOVEDIR ? DOES(RMDIR) : DOES(UNLINK));
		break;
	case SYS_renameat2:
		call_begin_with_two(call, AT(fd, name), AT((int)raw->c, (const char *)raw->d),
				    DOES(RENAME, .has = (unsigned)raw->e ? HAS_FLAGS : 0,
					 .flags = (uint32_t)raw->e));
		break;
	case SYS_io_submit:
		submission_begin(call, (const void *)raw->a, raw->b, (void *)raw->c);
		break;
	case SYS_io_getevents:
		reaping_begin(call, (const void *)raw->a);
		break;
	case SYS_prctl:
	case SYS_seccomp:
		if (raw->number == SYS_prctl ? fd == PR_SET_SECCOMP && ((int)raw->b == 1 || raw->c)
					     : (fd == SECCOMP_SET_MODE_STRICT && !(int)raw->b) ||
						       (fd == SECCOMP_SET_MODE_FILTER && raw->c))
			processes_note_sandbox();
		break;
	case SYS_clone:
	case SYS_unshare:
	case NUMBER_CLONE3:
		files_note_sharing();
		processes_note_namespaces(raw->number != NUMBER_CLONE3 ? (unsigned long)raw->a
					  : paths_is_readable((void *)raw->a)
						  ? *(unsigned long *)raw->a
						  : 0);
		break;
	default:
		break;
	}
}

static void end_other(struct call *call, const struct raw *raw, long result)
{
	if (raw->number == SYS_lseek)
		seek_end(call, (int)raw->a, result);
	else if (raw->number == SYS_unlinkat)
		removal_end(call, result);
	else if (raw->number == SYS_renameat2)
		rename_end(call, result);
	else if (raw->number == SYS_io_submit)
		submission_end(call, raw->b, (void *)raw->c, result < 0 ? -errno : result);
	else if (raw->number == SYS_io_getevents)
		reaping_end(call, (const void *)raw->d, result);
	else if (result < 0 || call->frame)
		call_end(call, result);
	else if (raw->number == SYS_dup || raw->number == SYS_dup3)
		files_duplicate((int)raw->a, (int)result);
	else if (raw->number == SYS_chdir || raw->number == SYS_fchdir)
		paths_follow_chdir();
	else if (raw->number == NUMBER_CLOSE_RANGE && !(int)raw->c)
		files_forget((unsigned)raw->a, (unsigned)raw->b);
	else if (raw->number == SYS_mmap)
		calls_note_mapping((int)raw->e, (int)raw->d, (const void *)result);
	else if (raw->number == NUMBER_PIDFD_GETFD)
		files_adopt((int)result);
	else if (raw->number == NUMBER_IO_URING_SETUP)
		calls_tell_unseen(UNSEEN_IO_URING, NULL);
}

long wrap_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	const struct raw raw = {number, a, b, c, d, e, f};
	struct call call = {0};

	if (number == SYS_futex || !calls_are_on())
		return pass(&raw, &call);
	switch (number) {
#ifdef SYS_open
	case SYS_open:
		return pass_open(&raw, AT_FDCWD, a, b, c);
#endif
	case SYS_openat:
		return pass_open(&raw, (int)a, b, c, d);
	case NUMBER_OPENAT2:
		if (!paths_is_readable((const void *)c))
			break;
		return pass_open(&raw, (int)a, b, ((const long *)c)[0], ((const long *)c)[1]);
	case SYS_read:
	case SYS_readv:
		return pass_transfer(&raw, OP_READ, number == SYS_readv, AT_POSITION, 0);
	case SYS_write:
	case SYS_writev:
		return pass_transfer(&raw, OP_WRITE, number == SYS_writev, AT_POSITION, 0);
	case SYS_pread64:
	case SYS_preadv:
	case SYS_preadv2:
		return pass_transfer(&raw, OP_READ, number != SYS_pread64, d, 0);
	case SYS_pwrite64:
	case SYS_pwritev:
	case SYS_pwritev2:
		return pass_transfer(&raw, OP_WRITE, number != SYS_pwrite64, d,
				     number == SYS_pwritev2 ? f : 0);
	case SYS_copy_file_range:
	case SYS_splice:
		return pass_copy(&raw, a, b, c, d, e);
	case SYS_sendfile:
		return pass_copy(&raw, b, c, a, 0, d);
	default:
		break;
	}

	begin_other(&call, &raw);
	long result = pass(&raw, &call);
	end_other(&call, &raw, result);
	return result;
}
