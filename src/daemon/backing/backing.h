/*
 * Calls on the backing directory. Each goes through the thread's own io_uring if the kernel has its
 * opcode, and is a system call otherwise; either way it returns when it is done, with its result or
 * a negative errno. Any of them may block for ever: keeping deadlines is the watchdog's job.
 */
#pragma once

#include <liburing.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/util.h"
#include "flowfs/record.h"

#define OPCODE_FTRUNCATE 55 /* Linux 6.9; newer than the oldest liburing that we build with */

/* What all threads share. */
struct backing_engine {
	bool uring;
	bool wide_urings; /* with room for the commands of the ring transport */
	bool opcodes[256];
	int proc_fds;         /* /proc/self/fd */
	atomic_long fds_left; /* for urings, open files and locks */
};

/* One thread's. */
struct backing {
	struct backing_engine *engine;
	struct io_uring uring; /* made on first use */
	bool has_uring;
	bool data_only;           /* calls on names and attributes are system calls */
	bool has_helper;          /* known to; the kernel keeps a thread's last one */
	int64_t unaided_until_ns; /* a helper could not start: system calls till then; or 0 */
	int cpu; /* where the thread is pinned, and its kernel helpers with it; or -1 */
	bool own_umask;
	mode_t umask;
	int64_t io_ns;        /* spent in calls since backing_reset() */
	_Atomic enum via via; /* of the first call since then; the watchdog reads it */
};

/* Starts as the sync engine. */
int backing_engine_init(struct backing_engine *engine, long fd_budget);
void backing_engine_destroy(struct backing_engine *engine);

/* Switches to io_uring if this process may use it. */
int backing_engine_probe(struct backing_engine *engine);

bool backing_reserve_fd(struct backing_engine *engine);
void backing_return_fd(struct backing_engine *engine);

/* Both in the thread that uses it. */
void backing_init(struct backing *backing, struct backing_engine *engine, int cpu);
void backing_destroy(struct backing *backing);

/* The thread's uring, which is idle between calls, or null if it cannot have one. */
struct io_uring *backing_uring(struct backing *backing);

/* Submits one entry and returns its result. Never gives up: the kernel may be using its memory. */
long backing_await(struct io_uring *uring);

/* A seccomp filter may allow an io_uring to be made and forbid its use. */
int backing_try_uring(struct io_uring *uring);

/* The thread for which TID, another thread of ours, is an io_uring helper; or 0. */
pid_t backing_helper_owner(pid_t tid);

void backing_reset(struct backing *backing);
void backing_note_route(struct backing *backing, enum via via);

/* Makes the caller's umask apply to the next creation, and returns the mode to ask for. */
mode_t backing_apply_umask(struct backing *backing, mode_t mode, mode_t mask);

/* A system call that prepares or completes an operation: it is timed, but says nothing of via. */
#define BACKING_ASIDE(backing, call)                                                               \
	({                                                                                         \
		int64_t began_ns_ = clock_now_ns();                                                \
		long result_ = or_errno(call);                                                     \
		(backing)->io_ns += clock_now_ns() - began_ns_;                                    \
		result_;                                                                           \
	})

/* An operation's own call, where io_uring has no opcode for it. */
#define BACKING_SYSCALL(backing, call)                                                             \
	(backing_note_route(backing, VIA_SYSCALL), BACKING_ASIDE(backing, call))

long backing_read(struct backing *backing, int fd, void *buffer, size_t size, off_t offset);
long backing_write(struct backing *backing, int fd, const void *buffer, size_t size, off_t offset,
		   int rw_flags);
long backing_fsync(struct backing *backing, int fd, bool datasync);
long backing_fallocate(struct backing *backing, int fd, int mode, off_t offset, off_t length);
long backing_ftruncate(struct backing *backing, int fd, off_t length);
long backing_openat(struct backing *backing, int dir, const char *name, int flags, mode_t mode);
long backing_close(struct backing *backing, int fd);
long backing_mkdirat(struct backing *backing, int dir, const char *name, mode_t mode);
long backing_unlinkat(struct backing *backing, int dir, const char *name, int flags);
long backing_symlinkat(struct backing *backing, const char *target, int dir, const char *name);
long backing_renameat(struct backing *backing, int dir, const char *name, int new_dir,
		      const char *new_name, unsigned flags);

/* These act on the file that FD refers to, even if it is an O_PATH descriptor of a symlink. */
long backing_reopen(struct backing *backing, int fd, int flags);
long backing_statx(struct backing *backing, int fd, struct statx *attributes);
long backing_link(struct backing *backing, int fd, int new_dir, const char *new_name);
long backing_getxattr(struct backing *backing, int fd, const char *name, void *value, size_t size);
long backing_setxattr(struct backing *backing, int fd, const char *name, const void *value,
		      size_t size, int flags);
