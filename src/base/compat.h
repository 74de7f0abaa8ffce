/*
 * What old systems lack, back to glibc 2.28 and Linux 4.18. The build puts this header before
 * every source file, so the rest is written as if for a new system.
 */
#pragma once

#include <dirent.h>
#include <linux/fuse.h>
#include <linux/magic.h>
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * These two are variadic, and read each argument as a long. The upper half of an int is whatever
 * its register or stack slot held, so every argument is widened, and those left out are 0.
 */
#define WIDEN_4(a, b, c, d, ...) (long)(a), (long)(b), (long)(c), (long)(d)
#define WIDEN_7(a, b, c, ...) (long)(a), (long)(b), (long)(c), WIDEN_4(__VA_ARGS__)
#define syscall(...) syscall(WIDEN_7(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0))
#define prctl(option, ...) prctl(option, WIDEN_4(__VA_ARGS__, 0, 0, 0, 0))

/* The kernel's headers. */
#if FUSE_KERNEL_MINOR_VERSION < 37
#define FUSE_TMPFILE 51
#endif
#ifndef FOPEN_NOFLUSH
#define FOPEN_NOFLUSH (1 << 5)
#endif
#ifndef FOPEN_PARALLEL_DIRECT_WRITES
#define FOPEN_PARALLEL_DIRECT_WRITES (1 << 6)
#endif
#ifndef FUSE_SUPER_MAGIC
#define FUSE_SUPER_MAGIC 0x65735546
#endif
#ifndef STATX_MNT_ID
#define STATX_MNT_ID 0x1000U
#define stx_mnt_id __spare2[0]
#endif

/* The C library. */
#if !__GLIBC_PREREQ(2, 30)
int compat_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
			  const struct timespec *until);
#define pthread_cond_clockwait compat_cond_clockwait
#define gettid() ((pid_t)syscall(SYS_gettid))
#define getdents64(fd, buffer, size) syscall(SYS_getdents64, fd, buffer, size)
#endif

#if !__GLIBC_PREREQ(2, 32)
const char *compat_errno_name(int number);
#define strerrorname_np compat_errno_name
#endif

#if !__GLIBC_PREREQ(2, 34)
void compat_closefrom(int first);
#define closefrom compat_closefrom
#define close_range(first, last, flags) ((int)syscall(SYS_close_range, first, last, flags))
#ifndef CLOSE_RANGE_UNSHARE
#define CLOSE_RANGE_UNSHARE (1U << 1)
#endif
#endif

/* The running kernel. Before Linux 5.8, this finds a descriptor's STATX_MNT_ID in another way. */
int compat_statx(int fd, const char *path, int flags, unsigned mask, struct statx *found);
#define statx(...) compat_statx(__VA_ARGS__)

/* The ID of the mount that FD is on, or -1. It never asks a server. */
int compat_mount_id(int fd);
