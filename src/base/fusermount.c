#include "base/fusermount.h"

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <linux/capability.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/util.h"

static bool is_setuid_root(const char *path)
{
	struct stat file;
	struct statvfs volume;

	return stat(path, &file) == 0 && file.st_uid == 0 && (file.st_mode & S_ISUID) &&
	       statvfs(path, &volume) == 0 && !(volume.f_flag & ST_NOSUID);
}

static bool search(const char *list, char path[PATH_MAX])
{
	for (size_t length; list && *list; list += length + (list[length] == ':')) {
		char candidate[PATH_MAX];

		length = strcspn(list, ":");
		snprintf(candidate, sizeof(candidate), "%.*s/fusermount3", (int)length, list);
		if (access(candidate, X_OK) < 0)
			continue;

		bool privileged = is_setuid_root(candidate);
		if (privileged || !*path)
			snprintf(path, PATH_MAX, "%s", candidate);
		if (privileged)
			return true;
	}
	return false;
}

bool fusermount_find(char path[PATH_MAX])
{
	*path = '\0';
	return search("/usr/bin:/bin:/usr/local/bin", path) || search(getenv("PATH"), path);
}

bool fusermount_is_needless(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	return syscall(SYS_capget, &header, sets) == 0 &&
	       sets[0].effective & CAP_TO_MASK(CAP_SYS_ADMIN);
}

static int receive_descriptor(int socket)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	char byte;
	struct msghdr message = {
		.msg_iov = &(struct iovec){&byte, 1},
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};
	int fd = -1;

	if (TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) > 0 &&
	    CMSG_FIRSTHDR(&message))
		memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(fd));
	return fd;
}

/* Returns the mount's /dev/fuse. As with libfuse, a refusal is explained on standard error. */
static int run(char *program, const char *point, const char *options)
{
	char *words[] = {"fusermount3", "-o", (char *)options, "--", (char *)point, NULL};
	char variable[32];
	int ends[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
		perror("socketpair");
		return -1;
	}

	AUTO_CLOSE int ours = ends[0];
	fcntl(ends[1], F_SETFD, 0);
	snprintf(variable, sizeof(variable), "_FUSE_COMMFD=%d", ends[1]);
	int r = posix_spawn(&pid, program, NULL, NULL, words, (char *[]){variable, NULL});
	close(ends[1]);
	if (r != 0) {
		fprintf(stderr, "cannot run %s: %s\n", program, strerror(r));
		return -1;
	}

	int fd = receive_descriptor(ours);
	TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	return fd;
}

int fusermount_attach(struct fuse_session *session, const char *point, const char *options)
{
	char path[PATH_MAX];

	if (fusermount_is_needless() || !fusermount_find(path))
		return fuse_session_mount(session, point);

	int fd = run(path, point, options);
	if (fd < 0)
		return -1;

	/* libfuse takes this form for a mount that is made already. */
	snprintf(path, sizeof(path), "/dev/fd/%d", fd);
	return fuse_session_mount(session, path);
}
