/* A message of the library's. Each has a thread of ours, since a look at its sender can wait. */
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/launch.h"
#include "base/proc.h"
#include "base/thread.h"
#include "daemon/collect/state.h"

#define MOST_HANDSHAKES 16 /* each takes up to three descriptors */
#define HELLO_PATIENCE_MS 2000
#define STEP_NS (100 * NS_PER_US)

/* Two readings of one clock differ by less. */
#define OTHER_CLOCK_NS (2 * NS_PER_MS)

struct handshake {
	struct spans *spans;
	int fd;
	int memory_fd; /* that came with the message, or -1 */
	struct ucred peer;
	pid_t tid; /* as we see it */
	struct hello hello;
	size_t length;
	char text[HELLO_TEXT_MAX + 1];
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
	    strtol(proc_field(status, "Tgid"), NULL, 10) != handshake->peer.pid)
		return;
	for (char *at = (char *)proc_field(status, "NSpid"); *at > '\0' && *at != '\n';) {
		char *after;

		inner = strtol(at, &after, 10);
		at = after > at ? after : "";
	}
	if (inner == handshake->hello.tid)
		handshake->tid = tid;
}

/* A thread that does not wait for us may have gone, and in a container its number goes with it. */
static void find_thread(struct handshake *handshake)
{
	const struct hello *hello = &handshake->hello;
	pid_t pid = handshake->peer.pid;

	if (hello->tid == hello->pid)
		handshake->tid = pid;
	else if (hello->pid == pid)
		handshake->tid = hello->tid;
	else
		proc_each_thread(pid, try_thread, handshake);
	handshake->tid = handshake->tid ?: pid;
}

static int64_t clock_offset_ns(const struct hello *hello)
{
	int64_t ours_ns, realtime_ns;

	do {
		ours_ns = clock_now_ns();
		realtime_ns = clock_read_ns(CLOCK_REALTIME);
	} while (clock_now_ns() - ours_ns > OTHER_CLOCK_NS / 8);

	int64_t offset_ns = (int64_t)((uint64_t)ours_ns - (uint64_t)realtime_ns +
				      (uint64_t)hello->realtime_ns - (uint64_t)hello->monotonic_ns);
	return offset_ns > -OTHER_CLOCK_NS && offset_ns < OTHER_CLOCK_NS ? 0 : offset_ns;
}

/* The shortcut's callers speak for themselves, since /proc may have another program there by now.
 */
static void identify(struct handshake *handshake, struct trace_feed *feed,
		     struct span_thread *model)
{
	struct callers *callers = handshake->spans->monitor->callers;
	const struct hello *hello = &handshake->hello;
	struct record_process *process = &model->caller.process;

	if (handshake->spans->listening.quick_fd < 0) {
		callers_identify(callers, feed, handshake->tid, clock_now_ns(), false, NULL,
				 &model->caller);
		return;
	}

	model->caller.tid = handshake->tid;
	*process = (struct record_process){.pid = handshake->peer.pid, .uid = handshake->peer.uid};
	if (hello->tid == hello->pid ||
	    proc_read_line(process->pid, "comm", process->comm, sizeof(process->comm)) < 0)
		memcpy(process->comm, hello->comm, sizeof(process->comm));
	launch_describe_variables(
		handshake->text, handshake->length,
		hello->pid == process->pid ? hello->parent : launch_read_stamp(process->pid).parent,
		process);
	callers_introduce(callers, feed, process, hello->program, model->joined_ns);
}

/* Sealed, since a program that cut it short would kill us with SIGBUS. */
static int map_memory(int *fd, struct span_memory **memory)
{
	struct stat file;

	if (*fd < 0) {
		*fd = memfd_create("flowfs-spans", MFD_CLOEXEC | MFD_ALLOW_SEALING);
		if (*fd < 0 || ftruncate(*fd, sizeof(**memory)) < 0 ||
		    fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0)
			return -errno;
	}

	int seals = fcntl(*fd, F_GET_SEALS);
	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(*fd, &file) < 0 ||
	    file.st_size < (off_t)sizeof(**memory))
		return -EINVAL;
	*memory = mmap(NULL, sizeof(**memory), PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
	return *memory == MAP_FAILED ? -errno : 0;
}

static void welcome(struct handshake *handshake)
{
	struct spans *spans = handshake->spans;
	const struct hello *hello = &handshake->hello;
	struct span_thread model = {.program = hello->program,
				    .reader.clock_offset_ns = clock_offset_ns(hello)};
	struct trace_feed *feed = trace_feed_new(spans->monitor->tracer, false);
	struct span_memory *memory = NULL;
	int r = !feed                                                    ? -ENOMEM
		: hello->kind == HELLO_BRING && handshake->memory_fd < 0 ? -EMFILE
									 : 0;

	model.joined_ns =
		(int64_t)MIN((uint64_t)hello->monotonic_ns + (uint64_t)model.reader.clock_offset_ns,
			     (uint64_t)clock_now_ns());
	if (r == 0) {
		identify(handshake, feed, &model);
		r = map_memory(&handshake->memory_fd, &memory);
	}
	if (r < 0 && feed && hello->kind == HELLO_BRING)
		trace_lost_ops(feed, 1);
	trace_feed_free(feed);
	r = r ?: spans_add_thread(spans, &model, memory);
	if (r == 0 && hello->kind == HELLO_JOIN)
		answer(handshake->fd, handshake->memory_fd);
	else if (r < 0 && r != -ESHUTDOWN && !atomic_exchange(&spans->complained, true))
		log_message(spans->monitor->log,
			    "cannot take the spans and calls of pid %d, and perhaps others: %s",
			    handshake->peer.pid, strerror(-r));
}

static void take_unseen(struct handshake *handshake)
{
	const struct hello *hello = &handshake->hello;
	bool same_numbers = hello->pid == handshake->peer.pid;
	struct record_unseen unseen = {
		.time_ns = clock_now_ns(),
		.pid = hello->subject > 0 && same_numbers ? hello->subject : handshake->peer.pid,
		.reason = hello->what % UNSEEN_REASON_COUNT,
		.path = calls_relative_path(handshake->spans,
					    *handshake->text == '/' ? handshake->text : NULL),
	};

	memcpy(unseen.comm, hello->comm, sizeof(unseen.comm));
	unseen_add(handshake->spans, &unseen);
}

static void choose_fault(struct handshake *handshake)
{
	struct spans *spans = handshake->spans;
	struct record_request request = {.op = handshake->hello.what % OP_COUNT,
					 .path = calls_relative_path(spans, handshake->text)};
	struct fault fault = {0};

	pthread_rwlock_rdlock(&spans->lock);
	const struct span_thread *thread = spans_find_thread(spans, handshake->tid);
	request.rank = thread ? thread->caller.process.rank : NO_RANK;
	pthread_rwlock_unlock(&spans->lock);

	bool hit = injector_choose(&spans->monitor->injector, &request, true, &fault);
	struct fault_answer reply = {fault.delay_ns, fault.error, (uint32_t)fault.clearings, hit};
	send(handshake->fd, &reply, sizeof(reply), MSG_NOSIGNAL);
}

static ssize_t receive(struct handshake *handshake)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct iovec parts[] = {{&handshake->hello, sizeof(handshake->hello)},
				{handshake->text, HELLO_TEXT_MAX}};
	struct msghdr message = {.msg_iov = parts,
				 .msg_iovlen = COUNT_OF(parts),
				 .msg_control = control,
				 .msg_controllen = CMSG_LEN(sizeof(int))};

	poll(&(struct pollfd){handshake->fd, POLLIN, 0}, 1, HELLO_PATIENCE_MS);
	ssize_t got = recvmsg(handshake->fd, &message, MSG_CMSG_CLOEXEC);
	const struct cmsghdr *rights = got > 0 ? CMSG_FIRSTHDR(&message) : NULL;
	if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int)))
		memcpy(&handshake->memory_fd, CMSG_DATA(rights), sizeof(int));
	handshake->length = (size_t)MAX(got - (ssize_t)sizeof(handshake->hello), 0);
	handshake->hello.comm[sizeof(handshake->hello.comm) - 1] = '\0';
	return got;
}

static void *shake_hands(void *argument)
{
	struct handshake *handshake = argument;
	struct spans *spans = handshake->spans;
	const struct hello *hello = &handshake->hello;
	ssize_t got = receive(handshake);

	if (got >= (ssize_t)sizeof(*hello) && hello->protocol == SPAN_PROTOCOL) {
		find_thread(handshake);
		(hello->kind == HELLO_UNSEEN  ? take_unseen
		 : hello->kind == HELLO_FAULT ? choose_fault
					      : welcome)(handshake);
	} else if (got >= (ssize_t)sizeof(hello->protocol)) {
		log_message(
			spans->monitor->log,
			"the spans of pid %d are not recorded: its libflowfs is of another release",
			handshake->peer.pid);
		answer(handshake->fd, -1);
	}
	close(handshake->fd);
	cleanup_close(&handshake->memory_fd);
	free(handshake);
	spans->handshakes--;
	return NULL;
}

/* It may be one of the job's that has changed its user, and its calls will be missing. */
static void refuse(struct spans *spans, int fd, pid_t pid)
{
	struct record_unseen unseen = {
		.time_ns = clock_now_ns(), .pid = pid, .reason = UNSEEN_NO_LIBRARY};

	if (spans->listening.quick_fd >= 0 && pid > 0) {
		proc_read_line(pid, "comm", unseen.comm, sizeof(unseen.comm));
		unseen_add(spans, &unseen);
	}
	answer(fd, -1);
}

/* Returns 1 if a thread has it now. */
static int admit(struct spans *spans, int socket)
{
	AUTO_FREE struct handshake *handshake = calloc(1, sizeof(*handshake));
	AUTO_CLOSE int fd =
		handshake ? accept4(socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) : -1;
	if (fd < 0)
		return errno == EINVAL ? -EAGAIN : -errno;

	struct ucred *peer = &handshake->peer;
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof(*peer)}) < 0 ||
	    peer->pid <= 0 || !spans->listening.is_allowed(peer)) {
		refuse(spans, fd, peer->pid);
		return 0;
	}
	handshake->spans = spans;
	handshake->fd = fd;
	handshake->memory_fd = -1;
	if (thread_start(NULL, "flowfs-hello", shake_hands, handshake) < 0) {
		if (!atomic_exchange(&spans->complained, true))
			log_message(
				spans->monitor->log,
				"cannot take the spans and calls of pid %d, and perhaps others: no thread can be started",
				peer->pid);
		return -ENOMEM;
	}
	take_fd(&fd);
	handshake = NULL;
	return 1;
}

/* It counts before it is accepted, so that it is always seen in one place or the other. */
int spans_admit(struct spans *spans, int socket)
{
	int r = spans->handshakes++ < MOST_HANDSHAKES ? admit(spans, socket) : -EBUSY;

	spans->handshakes -= r != 1;
	return MIN(r, 0);
}

static bool has_callers(int socket)
{
	struct pollfd waiting = {socket, POLLIN, 0};

	return poll(&waiting, 1, 0) > 0 && !(waiting.revents & POLLHUP);
}

bool spans_await_handshakes(struct spans *spans, int64_t until_ns)
{
	for (; has_callers(spans->listening.quick_fd) || has_callers(spans->listening.fd) ||
	       spans->handshakes > 0;
	     clock_sleep_ns(STEP_NS))
		if (clock_now_ns() > until_ns)
			return false;
	return true;
}
