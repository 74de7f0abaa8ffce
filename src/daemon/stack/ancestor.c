#include "daemon/stack/ancestor.h"

#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/proc.h"
#include "base/thread.h"
#include "base/util.h"

#define MOST_GENERATIONS 64

union fd_room {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

int glimpse_take(pid_t tid, struct glimpse *glimpse)
{
	int r = proc_read_line(tid, "syscall", glimpse->call, sizeof(glimpse->call));

	glimpse->memory_fd = r < 0 ? r : proc_open(tid, "mem", 0);
	return MIN(glimpse->memory_fd, 0);
}

static pid_t parent_of(pid_t pid)
{
	AUTO_FREE char *status = NULL;

	return proc_read(pid, "status", &status) > 0
		       ? (pid_t)strtol(proc_field(status, "PPid"), NULL, 10)
		       : 0;
}

static socklen_t address_of(pid_t ancestor, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){.sun_family = AF_UNIX};
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "flowfs-ancestor/%d",
			ancestor);
}

/* 0 if it is another user's. */
static pid_t peer_of(int fd)
{
	struct ucred peer = {0};

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
	return peer.uid == geteuid() ? peer.pid : 0;
}

static int receive(int fd, struct glimpse *glimpse)
{
	union fd_room room;
	struct msghdr message = {.msg_iov = &(struct iovec){glimpse->call, sizeof(glimpse->call)},
				 .msg_iovlen = 1,
				 .msg_control = &room,
				 .msg_controllen = sizeof(room)};

	if (recvmsg(fd, &message, 0) != sizeof(glimpse->call) || !CMSG_FIRSTHDR(&message))
		return -EPERM;
	memcpy(&glimpse->memory_fd, CMSG_DATA(&room.header), sizeof(int));
	glimpse->call[sizeof(glimpse->call) - 1] = '\0';
	return 0;
}

int ancestor_ask(pid_t pid, pid_t tid, struct glimpse *glimpse)
{
	for (int i = 0; i < MOST_GENERATIONS && (pid = parent_of(pid)) > 1; i++) {
		AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
		struct sockaddr_un address;
		socklen_t length = address_of(pid, &address);

		if (connect(fd, (struct sockaddr *)&address, length) == 0 && peer_of(fd) == pid &&
		    send(fd, &tid, sizeof(tid), MSG_NOSIGNAL) == sizeof(tid) &&
		    receive(fd, glimpse) == 0)
			return 0;
	}
	return -EPERM;
}

static void answer(int fd)
{
	struct glimpse glimpse = {.call = ""};
	union fd_room room = {.bytes = ""};
	struct msghdr message = {.msg_iov = &(struct iovec){glimpse.call, sizeof(glimpse.call)},
				 .msg_iovlen = 1,
				 .msg_control = &room,
				 .msg_controllen = sizeof(room)};
	pid_t tid;

	if (recv(fd, &tid, sizeof(tid), 0) != sizeof(tid) || !proc_has_code(tid) ||
	    glimpse_take(tid, &glimpse) < 0)
		return;
	room.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(int)),
				       .cmsg_level = SOL_SOCKET,
				       .cmsg_type = SCM_RIGHTS};
	memcpy(CMSG_DATA(&room.header), &glimpse.memory_fd, sizeof(int));
	sendmsg(fd, &message, MSG_NOSIGNAL);
	close(glimpse.memory_fd);
}

/* Whatever it waits for in /proc, the launcher's exit ends the wait. */
static void *serve(void *argument)
{
	pid_t daemon = (pid_t)(intptr_t)argument;
	AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct sockaddr_un address;
	socklen_t length = address_of(getpid(), &address);

	if (bind(listener, (struct sockaddr *)&address, length) < 0 ||
	    listen(listener, SOMAXCONN) < 0)
		return NULL;
	for (;;) {
		AUTO_CLOSE int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

		if (fd < 0 && errno != EINTR && errno != ECONNABORTED)
			return NULL;

		/* An unwinder is a child of the keeper, which is the daemon's. */
		if (fd >= 0 && peer_of(fd) > 0 && parent_of(parent_of(peer_of(fd))) == daemon)
			answer(fd);
	}
}

void ancestor_offer(pid_t daemon)
{
	AUTO_FREE char *scope = NULL;

	if (daemon > 0 && proc_read_path("/proc/sys/kernel/yama/ptrace_scope", &scope) > 0 &&
	    scope[0] == '1')
		thread_start(NULL, "flowfs-ancestor", serve, (void *)(intptr_t)daemon);
}
