/* A thread's first contact. Each has a thread of ours, since a look at its environment can wait. */
#include <poll.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/thread.h"
#include "daemon/collect/state.h"

#define MOST_HANDSHAKES 16 /* each takes up to three descriptors */
#define HELLO_PATIENCE_MS 2000

struct handshake {
	struct spans *spans;
	int fd;
	pid_t pid;
	struct span_hello hello;
	pid_t tid; /* as we see it */
};

/* Without a descriptor, the caller is told never to come back. */
static void answer(int fd, int memory_fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = "";
	struct cmsghdr *rights = (struct cmsghdr *)control;
	char accepted = memory_fd >= 0;
	struct msghdr message = {
		.msg_iov = &(struct iovec){&accepted, 1},
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = accepted ? sizeof(control) : 0,
	};

	rights->cmsg_len = CMSG_LEN(sizeof(int));
	rights->cmsg_level = SOL_SOCKET;
	rights->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(rights), &memory_fd, sizeof(int));
	sendmsg(fd, &message, MSG_NOSIGNAL);
}

/* In a container a thread has another number, which is the last of its list. */
static void try_thread(pid_t tid, void *context)
{
	struct handshake *handshake = context;
	AUTO_FREE char *status = NULL;
	long inner = tid;

	if (handshake->tid || proc_read(tid, "status", &status) < 0 ||
	    strtol(proc_field(status, "Tgid"), NULL, 10) != handshake->pid)
		return;
	for (char *at = (char *)proc_field(status, "NSpid"); *at > '\0' && *at != '\n';) {
		char *after;

		inner = strtol(at, &after, 10);
		at = after > at ? after : "";
	}
	if (inner == handshake->hello.tid)
		handshake->tid = tid;
}

static void welcome(struct handshake *handshake)
{
	struct monitor *monitor = handshake->spans->monitor;
	struct caller caller;

	try_thread(handshake->hello.tid, handshake);
	if (!handshake->tid)
		proc_each_thread(handshake->pid, try_thread, handshake);

	struct trace_feed *feed = handshake->tid ? trace_feed_new(monitor->tracer, false) : NULL;
	if (!feed)
		return;
	callers_identify(monitor->callers, feed, handshake->tid, clock_now_ns(), false, NULL,
			 &caller);
	trace_feed_free(feed);

	AUTO_CLOSE int memory_fd = spans_add_thread(handshake->spans, &caller);
	if (memory_fd >= 0)
		answer(handshake->fd, memory_fd);
	else if (memory_fd != -ESHUTDOWN && !atomic_exchange(&handshake->spans->complained, true))
		log_message(monitor->log, "cannot take the spans of pid %d, and perhaps others: %s",
			    handshake->pid, strerror(-memory_fd));
}

static void *shake_hands(void *argument)
{
	struct handshake *handshake = argument;
	struct spans *spans = handshake->spans;
	struct span_hello *hello = &handshake->hello;

	poll(&(struct pollfd){handshake->fd, POLLIN, 0}, 1, HELLO_PATIENCE_MS);
	ssize_t got = recv(handshake->fd, hello, sizeof(*hello), 0);
	if (got == sizeof(*hello) && hello->protocol == SPAN_PROTOCOL) {
		welcome(handshake);
	} else if (got >= (ssize_t)sizeof(hello->protocol)) {
		log_message(
			spans->monitor->log,
			"the spans of pid %d are not recorded: its libflowfs is of another release",
			handshake->pid);
		answer(handshake->fd, -1);
	}
	close(handshake->fd);
	free(handshake);
	spans->handshakes--;
	return NULL;
}

static bool begin_handshake(struct spans *spans, int fd, pid_t pid)
{
	struct handshake *handshake = malloc(sizeof(*handshake));
	if (!handshake)
		return false;

	*handshake = (struct handshake){.spans = spans, .fd = fd, .pid = pid};
	spans->handshakes++;
	if (thread_start(NULL, "flowfs-hello", shake_hands, handshake) == 0)
		return true;
	spans->handshakes--;
	free(handshake);
	return false;
}

bool spans_admit(struct spans *spans)
{
	if (spans->handshakes >= MOST_HANDSHAKES)
		return false;

	AUTO_CLOSE int fd = accept4(spans->listening.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (fd < 0)
		return errno == EAGAIN;

	struct ucred peer;
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0 ||
	    peer.pid <= 0 || !spans->listening.is_allowed(&peer))
		answer(fd, -1);
	else if (begin_handshake(spans, fd, peer.pid))
		take_fd(&fd);
	return true;
}
