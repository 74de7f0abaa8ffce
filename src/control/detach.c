#include "control/detach.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/fusermount.h"
#include "base/proc.h"
#include "control/channel.h"

#define PATIENCE_NS (1000 * NS_PER_MS)
#define LONGEST_NS (10 * NS_PER_S)
#define LOOK_NS (100 * NS_PER_MS)

struct target {
	const char *point; /* null if it leads to another mount */
	const char *shortcut;
	bool lazy;
	const struct mount_entry *entry; /* if set, the job is done once this is gone */
};

/*
 * Runs JOB in a child, and returns its result. The child shares our descriptors: copies would have
 * to be closed again, and closing a file on a hung store hangs. STUCK gets a child that hangs.
 */
static int run_bounded(int (*job)(const struct target *), const struct target *target, pid_t *stuck)
{
	pid_t child = (pid_t)or_errno(proc_fork_sharing_files());
	if (child < 0)
		return child;
	if (child == 0)
		_exit(-job(target));

	int status;
	int64_t began_ns = clock_now_ns();
	int64_t look_ns = began_ns + LOOK_NS;
	for (int64_t until_ns = began_ns + PATIENCE_NS; clock_now_ns() < until_ns;) {
		if (waitpid(child, &status, WNOHANG) == child)
			return WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR;
		if (clock_now_ns() >= look_ns) {
			if (target->entry && !mounts_still_has(target->entry))
				return 0;

			/* A job that waits for a CPU does not hang. */
			if (proc_is_runnable(child))
				until_ns = MIN(clock_now_ns() + PATIENCE_NS, began_ns + LONGEST_NS);
			look_ns = clock_now_ns() + LOOK_NS;
		}
		clock_sleep_ns(NS_PER_MS / 2);
	}
	if (!target->lazy)
		kill(child, SIGKILL);
	if (stuck)
		*stuck = child;
	return -ETIMEDOUT;
}

/* Not close(): ThreadSanitizer cannot tell that this is a child, with descriptors of its own. */
static void leave_file(int fd)
{
	if (proc_fd_is_file(fd))
		fcntl(fd, F_SETFD, 0);
	else
		syscall(SYS_close, fd);
}

/*
 * A job that may get stuck must not keep the connection, or anybody's pipe, open. But closing even
 * a copy of a file's descriptor flushes the file, and hangs if its store does. So those stay open,
 * past an exec too, and what may hang is the job's exit, when its work is done.
 */
static void leave_shared_files(void)
{
	union {
		struct dirent64 aligned;
		char bytes[4096];
	} buffer;

	if (unshare(CLONE_FILES) < 0)
		_exit(errno);

	int list = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (list < 0)
		closefrom(0);
	for (ssize_t size; list >= 0 && (size = getdents64(list, &buffer, sizeof(buffer))) > 0;) {
		for (ssize_t at = 0; at < size;) {
			const struct dirent64 *entry = (const void *)(buffer.bytes + at);
			int fd = (int)strtol(entry->d_name, NULL, 10);

			if (entry->d_name[0] != '.' && fd != list)
				leave_file(fd);
			at += entry->d_reclen;
		}
	}
	cleanup_close(&list);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		open("/dev/null", O_RDWR);
}

static int unmount_job(const struct target *target)
{
	int flags = target->lazy ? MNT_DETACH : 0;

	if (target->shortcut && umount2(target->shortcut, flags) == 0)
		return 0;
	if (!target->point || (target->shortcut && errno == EBUSY))
		return -EBUSY;

	leave_shared_files();
	if (umount2(target->point, flags | UMOUNT_NOFOLLOW) == 0)
		return 0;
	if (errno != EPERM)
		return -errno;

	const char *how = target->lazy ? "-uqz" : "-uq";
	char program[PATH_MAX];
	fusermount_find(program);
	execl(program, "fusermount3", how, "--", target->point, NULL);
	return -ENOPKG;
}

/*
 * Unmounting goes by path. Of two that remove one mount, such as a guardian and the next daemon,
 * the slower would take off its successor. So they take turns, though nobody waits for long.
 */
static int take_turn(struct mount_identity identity)
{
	int64_t until_ns = clock_now_ns() + PATIENCE_NS;
	char name[64];
	int fd;

	snprintf(name, sizeof(name), "flowfs-detach/%s", identity_text(identity).text);
	while ((fd = channel_listen(name)) == -EADDRINUSE && clock_now_ns() < until_ns)
		clock_sleep_ns(NS_PER_MS);
	return fd;
}

int detach_mount(const char *point, struct mount_identity identity, int under_fd, bool lazy,
		 pid_t *stuck)
{
	AUTO_CLOSE int turn = take_turn(identity);
	struct mount_entry entry;
	int r = mounts_find(point, identity, &entry);
	if (r < 0)
		return r == -ENOENT ? 0 : r;

	/* Unmounting by path would take off whatever has been mounted over ours. */
	struct overlap overlap = mounts_overlap(&entry);
	struct fd_path shortcut = proc_fd_path(under_fd);
	struct target target = {overlap.hider ? NULL : entry.point,
				under_fd >= 0 ? shortcut.text : NULL, lazy, &entry};
	r = overlap.covered ? -EBUSY : run_bounded(unmount_job, &target, stuck);
	if (r == 0 || !mounts_still_has(&entry))
		return 0;

	/* fusermount3 exits with 1 whatever is wrong. */
	return r == -EPERM && !lazy && entry.owner == getuid() ? -EBUSY : r;
}

static int detach_entry(const struct mount_entry *entry)
{
	return detach_mount(entry->point, entry->identity, -1, true, NULL);
}

int detach_if_retired(const struct mount_entry *entry)
{
	if (!channel_is_retired(entry))
		return -ENOENT;
	return mounts_overlap(entry).by_flowfs ? -EBUSY : detach_entry(entry);
}

struct sweep {
	const char *point;
	bool removed;
};

static void sweep_one(const struct mount_entry *entry, void *context)
{
	struct sweep *sweep = context;

	if (entry->flowfs && !sweep->removed &&
	    (path_is_within(entry->point, sweep->point) ||
	     path_is_within(sweep->point, entry->point)))
		sweep->removed = detach_if_retired(entry) == 0;
}

void detach_retired_around(const char *point)
{
	/* Each removal changes the table, and may free another mount. */
	for (struct sweep sweep = {point, true}; sweep.removed;) {
		sweep.removed = false;
		mounts_each(sweep_one, &sweep);
	}
}

static int probe_job(const struct target *target)
{
	struct statfs ignored;

	leave_shared_files();
	return (int)or_errno(statfs(target->point, &ignored));
}

int detach_if_dead(const struct mount_entry *entry, struct error *error)
{
	/* A daemon in another network namespace has no socket that we can see, but it answers. */
	bool answers = channel_is_offered(entry) ||
		       run_bounded(probe_job, &(struct target){.point = entry->point}, NULL) == 0;

	/* Then the answer came from whatever is at that path now. */
	if (!mounts_still_has(entry))
		return error_set(error, -ESRCH, "the mount on %s has ended", entry->point);
	if (answers)
		return error_set(error, -EALREADY, "flowfs is already mounted on %s", entry->point);

	int r = detach_entry(entry);
	if (r < 0)
		return error_set(
			error, r,
			"cannot remove the dead mount on %s (%s): its owner can, with fusermount3 -uz",
			entry->point, strerror(-r));
	return 0;
}
