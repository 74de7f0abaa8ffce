/* A thread's first contact. Each has a thread of ours, since a look at its environment can wait. */
#include <poll.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/thread.h"
#include "span/state.h"

#define MOST_GREETINGS 16 /* each takes up to three descriptors */
#define HELLO_PATIENCE_MS 2000

struct greeting {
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
	struct greeting *greeting = context;
	AUTO_FREE char *status = NULL;
	long inner = tid;

	if (greeting->tid || proc_read(tid, "status", &status) < 0 ||
	    strtol(proc_field(status, "Tgid"), NULL, 10) != greeting->pid)
		return;
	for (char *at = (char *)proc_field(status, "NSpid"); *at > '\0' && *at != '\n';) {
		char *after;

		inner = strtol(at, &after, 10);
		at = after > at ? after : "";
	}
	if (inner == greeting->hello.tid)
		greeting->tid = tid;
}

static void welcome(struct greeting *greeting)
{
	struct monitor *monitor = greeting->spans->monitor;
	struct caller caller;

	try_thread(greeting->hello.tid, greeting);
	if (!greeting->tid)
		proc_each_thread(greeting->pid, try_thread, greeting);

	struct trace_feed *feed = greeting->tid ? trace_feed_new(monitor->tracer, false) : NULL;
	if (!feed)
		return;
	callers_identify(monitor->callers, feed, greeting->tid, clock_now_ns(), false, NULL,
			 &caller);
	trace_feed_free(feed);

	AUTO_CLOSE int memory_fd = spans_add_thread(greeting->spans, &caller);
	if (memory_fd >= 0)
		answer(greeting->fd, memory_fd);
	else if (memory_fd != -ESHUTDOWN && !atomic_exchange(&greeting->spans->complained, true))
		log_message(monitor->log, "cannot take the spans of pid %d, and perhaps others: %s",
			    greeting->pid, strerror(-memory_fd));
}

static void *greet(void *argument)
{
	struct greeting *greeting = argument;
	struct spans *spans = greeting->spans;
	struct span_hello *hello = &greeting->hello;

	poll(&(struct pollfd){greeting->fd, POLLIN, 0}, 1, HELLO_PATIENCE_MS);
	ssize_t got = recv(greeting->fd, hello, sizeof(*hello), 0);
	if (got == sizeof(*hello) && hello->protocol == SPAN_PROTOCOL) {
		welcome(greeting);
	} else if (got >= (ssize_t)sizeof(hello->protocol)) {
		log_message(
			spans->monitor->log,
			"the spans of pid %d are not recorded: its libflowfs is of another release",
			greeting->pid);
		answer(greeting->fd, -1);
	}
	close(greeting->fd);
	free(greeting);
	spans->greetings--;
	return NULL;
}

static bool begin_greeting(struct spans *spans, int fd, pid_t pid)
{
	struct greeting *greeting = malloc(sizeof(*greeting));
	if (!greeting)
		return false;

	*greeting = (struct greeting){.spans = spans, .fd = fd, .pid = pid};
	spans->greetings++;
	if (thread_start(NULL, "flowfs-greeter", greet, greeting) == 0)
		return true;
	spans->greetings--;
	free(greeting);
	return false;
}

bool spans_admit(struct spans *spans)
{
	if (spans->greetings >= MOST_GREETINGS)
		return false;

	AUTO_CLOSE int fd = accept4(spans->door.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (fd < 0)
		return errno == EAGAIN;

	struct ucred peer;
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0 ||
	    peer.pid <= 0 || !spans->door.is_allowed(&peer))
		answer(fd, -1);
	else if (begin_greeting(spans, fd, peer.pid))
		take_fd(&fd);
	return true;
}
