#include "daemon/life/namespace.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fusermount.h"
#include "base/proc.h"
#include "base/util.h"
#include "control/mounts.h"
#include "daemon/backing/creds.h"

#define CAPABILITY(name) (UINT64_C(1) << (name))

static int write_setting(const char *path, const char *text)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd < 0 || write(fd, text, strlen(text)) < 0 ? -errno : 0;
}

static int map_to_itself(const char *path, unsigned id)
{
	char line[64];

	snprintf(line, sizeof(line), "%u %u 1", id, id);
	return write_setting(path, line);
}

static int create_as_user(void)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();

	int r = (int)or_errno(unshare(CLONE_NEWUSER | CLONE_NEWNS));
	if (r == 0)
		r = write_setting("/proc/self/setgroups", "deny");
	if (r == 0)
		r = map_to_itself("/proc/self/uid_map", uid);
	if (r == 0)
		r = map_to_itself("/proc/self/gid_map", gid);

	/* The others would override the modes of the user's own files, which root may. */
	if (r == 0 && uid != 0)
		r = creds_limit_capabilities(CAPABILITY(CAP_SYS_ADMIN) |
					     CAPABILITY(CAP_SYS_PTRACE));
	return r;
}

static int create(bool *of_user)
{
	*of_user = unshare(CLONE_NEWNS) < 0;

	/* What the host mounts later, an automounter above all, still arrives here. */
	int r = *of_user ? create_as_user() : 0;
	return r < 0 ? r : (int)or_errno(mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL));
}

static int explain(int r, struct error *error)
{
	if (r == 0)
		return 0;
	return error_set(
		error, r,
		"user namespaces are not allowed here (%s; see the settings user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns)",
		r == -ENOSPC ? "the limit is reached" : strerror(-r));
}

int namespace_create(bool *of_user, struct error *error)
{
	return explain(create(of_user), error);
}

int namespace_probe(struct error *error)
{
	bool of_user;
	int status;

	pid_t child = proc_fork_sharing_files();
	if (child == 0)
		_exit(-create(&of_user));
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return error_set(error, -errno, "cannot try a namespace: %s", strerror(errno));
	return explain(WIFEXITED(status) ? -WEXITSTATUS(status) : -EPERM, error);
}

int namespace_enter(pid_t daemon, bool of_user)
{
	AUTO_CLOSE int users = proc_open(daemon, "ns/user", 0);
	AUTO_CLOSE int mounts = proc_open(daemon, "ns/mnt", 0);

	if (mounts < 0 || users < 0)
		return MIN(mounts, users);
	if (of_user && setns(users, CLONE_NEWUSER) < 0)
		return -errno;
	return (int)or_errno(setns(mounts, CLONE_NEWNS));
}

static bool is_ours(pid_t pid)
{
	AUTO_FREE char *status = NULL;

	return pid == getpid() || (proc_read(pid, "status", &status) > 0 &&
				   strtol(proc_field(status, "PPid"), NULL, 10) == getpid());
}

bool namespace_is_deserted(void)
{
	DIR *processes = opendir("/proc");
	struct stat ours, theirs;
	bool deserted = processes && stat("/proc/self/ns/mnt", &ours) == 0;

	for (struct dirent *entry; deserted && (entry = readdir(processes));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
		char path[32];

		snprintf(path, sizeof(path), "/proc/%d/ns/mnt", pid);
		deserted = stat(path, &theirs) < 0 || theirs.st_ino != ours.st_ino || is_ours(pid);
	}
	if (processes)
		closedir(processes);
	return deserted;
}

/* fusermount3 works as root, whom a server may treat as a stranger. */
static bool may_shut_out_root(const char *directory)
{
	struct mount_entry holder;
	struct stat found;

	return mounts_holding(directory, &holder) == 0 && mount_is_remote(&holder) &&
	       stat(directory, &found) == 0 && !(found.st_mode & S_IXOTH);
}

int host_mount_obstacle(const char *real_path, struct error *why)
{
	char copy[PATH_MAX];

	if (fusermount_is_needless())
		return 0;
	if (access(real_path, W_OK) < 0)
		return error_set(why, -EACCES,
				 "fusermount3 would refuse %s, which you cannot write", real_path);
	if (may_shut_out_root(real_path))
		return error_set(why, -EACCES, "the server may not let fusermount3 into %s",
				 real_path);

	snprintf(copy, sizeof(copy), "%s", real_path);
	const char *parent = dirname(copy);
	if (may_shut_out_root(parent))
		return error_set(why, -EACCES,
				 "the server may not let fusermount3 into %s to unmount", parent);
	return 0;
}
