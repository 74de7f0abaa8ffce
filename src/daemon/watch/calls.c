#include "daemon/watch/calls.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include "base/util.h"

#define CALL(name, kind, operand)                                                                  \
	{                                                                                          \
		SYS_##name, #name, CALL_##kind, OPERAND_##operand                                  \
	}

static const struct call_info calls[] = {
	CALL(read, ANY, FD),
	CALL(write, ANY, FD),
	CALL(readv, ANY, FD),
	CALL(writev, ANY, FD),
	CALL(pread64, ANY, FD),
	CALL(pwrite64, ANY, FD),
	CALL(preadv, ANY, FD),
	CALL(pwritev, ANY, FD),
	CALL(preadv2, ANY, FD),
	CALL(pwritev2, ANY, FD),
	CALL(sendfile, ANY, FDS),
	CALL(splice, ANY, COPY),
	CALL(tee, IDLE, NONE), /* it takes only pipes */
	CALL(vmsplice, ANY, FD),
	CALL(sendto, ANY, FD),
	CALL(sendmsg, ANY, FD),
	CALL(sendmmsg, ANY, FD),
	CALL(recvfrom, ANY, FD),
	CALL(recvmsg, ANY, FD),
	CALL(recvmmsg, ANY, FD),
	CALL(copy_file_range, FILES, COPY),
	CALL(lseek, FILES, FD),
	CALL(ioctl, ANY, FD),
	CALL(fcntl, ANY, FD),
	CALL(close, ANY, NONE), /* its descriptor is free, and may name another file by now */
	CALL(dup3, ANY, NONE),
	CALL(fsync, FILES, FD),
	CALL(fdatasync, FILES, FD),
	CALL(syncfs, FILES, FD),
	CALL(sync, FILES, NONE),
	CALL(msync, FILES, NONE),
	CALL(mmap, ANY, NONE),
	CALL(munmap, ANY, NONE),
	CALL(madvise, ANY, NONE),
	CALL(fallocate, FILES, FD),
	CALL(ftruncate, FILES, FD),
	CALL(truncate, ANY, PATH), /* it waits for leases too */
	CALL(openat, ANY, AT),
	CALL(statx, FILES, AT),
	CALL(fstat, FILES, FD),
	CALL(statfs, FILES, PATH),
	CALL(fstatfs, FILES, FD),
	CALL(faccessat, FILES, AT),
	CALL(getdents64, FILES, FD),
	CALL(readlinkat, FILES, AT),
	CALL(chdir, FILES, PATH),
	CALL(fchdir, FILES, FD),
	CALL(mkdirat, FILES, AT),
	CALL(mknodat, FILES, AT),
	CALL(unlinkat, FILES, AT),
	CALL(renameat2, FILES, AT),
	CALL(linkat, FILES, AT),
	CALL(symlinkat, FILES, NONE),
	CALL(fchmod, FILES, FD),
	CALL(fchmodat, FILES, AT),
	CALL(fchown, FILES, FD),
	CALL(fchownat, FILES, AT),
	CALL(utimensat, FILES, AT),
	CALL(getxattr, FILES, PATH),
	CALL(lgetxattr, FILES, PATH),
	CALL(fgetxattr, FILES, FD),
	CALL(setxattr, FILES, PATH),
	CALL(lsetxattr, FILES, PATH),
	CALL(fsetxattr, FILES, FD),
	CALL(listxattr, FILES, PATH),
	CALL(llistxattr, FILES, PATH),
	CALL(flistxattr, FILES, FD),
	CALL(removexattr, FILES, PATH),
	CALL(execve, ANY, PATH),
	CALL(execveat, ANY, AT),
	CALL(exit, ANY, NONE),
	CALL(exit_group, ANY, NONE),
	CALL(io_submit, ANY, NONE),
	CALL(flock, IDLE, NONE),
	CALL(clone, IDLE, NONE),
	CALL(futex, IDLE, NONE),
	CALL(nanosleep, IDLE, NONE),
	CALL(clock_nanosleep, IDLE, NONE),
	CALL(restart_syscall, IDLE, NONE),
	CALL(ppoll, IDLE, NONE),
	CALL(pselect6, IDLE, NONE),
	CALL(epoll_pwait, IDLE, NONE),
	CALL(wait4, IDLE, NONE),
	CALL(waitid, IDLE, NONE),
	CALL(rt_sigsuspend, IDLE, NONE),
	CALL(rt_sigtimedwait, IDLE, NONE),
#ifdef SYS_newfstatat
	CALL(newfstatat, FILES, AT),
#endif
#ifdef SYS_renameat
	CALL(renameat, FILES, AT),
#endif
#ifdef SYS_sync_file_range
	CALL(sync_file_range, FILES, FD),
#endif
#ifdef SYS_open /* newer architectures have none of these */
	CALL(open, ANY, PATH),
	CALL(creat, ANY, PATH),
	CALL(stat, FILES, PATH),
	CALL(lstat, FILES, PATH),
	CALL(access, FILES, PATH),
	CALL(readlink, FILES, PATH),
	CALL(getdents, FILES, FD),
	CALL(mkdir, FILES, PATH),
	CALL(rmdir, FILES, PATH),
	CALL(unlink, FILES, PATH),
	CALL(rename, FILES, PATH),
	CALL(link, FILES, PATH),
	CALL(symlink, FILES, NONE),
	CALL(chmod, FILES, PATH),
	CALL(chown, FILES, PATH),
	CALL(lchown, FILES, PATH),
	CALL(dup2, ANY, NONE),
	CALL(vfork, IDLE, NONE),
	CALL(poll, IDLE, NONE),
	CALL(epoll_wait, IDLE, NONE),
	CALL(pause, IDLE, NONE),
#endif
	/* Too new for old headers, and numbered alike on every architecture in use. */
	{426, "io_uring_enter", CALL_ANY, OPERAND_NONE},
	{435, "clone3", CALL_IDLE, OPERAND_NONE},
	{436, "close_range", CALL_ANY, OPERAND_NONE},
	{437, "openat2", CALL_ANY, OPERAND_AT},
	{439, "faccessat2", CALL_FILES, OPERAND_AT},
};

struct call_info call_look_up(long number, uint64_t second_argument)
{
	struct call_info call = {.number = number};
	int command = (int)second_argument;

	for (size_t i = 0; i < COUNT_OF(calls); i++)
		if (calls[i].number == number)
			call = calls[i];
	if (number == SYS_fcntl && (command == F_SETLKW || command == F_OFD_SETLKW))
		call.kind = CALL_IDLE;
	return call;
}
