/* The C library's calls are cancellation points, and other tracers wrap them, so these are raw. */
#include "library/spans/channel.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/util.h"

#define ANSWER_PATIENCE_NS (5 * NS_PER_S)
#define RETRY_NS (100 * NS_PER_MS)
#define RETRY_SILENT_NS (60 * NS_PER_S)
#define ROOM_PATIENCE_NS (500 * NS_PER_MS)
#define POLL_NS (100 * NS_PER_US)

/* A library in other people's programs has nowhere else to keep these. */
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static socklen_t address_length;
static _Atomic int64_t retry_at_ns;

bool span_channel_init(uint64_t *outer)
{
	const char *name = secure_getenv(SPAN_SOCKET_VARIABLE);
	const char *inherited = secure_getenv(SPAN_OUTER_VARIABLE);
	size_t length = name ? strlen(name) : 0;

	if (length == 0 || length > sizeof(address.sun_path) - 2)
		return false;
	memcpy(address.sun_path + 1, name, length + 1);
	address_length = offsetof(struct sockaddr_un, sun_path) + 1 + length;
	*outer = span_parse_outer(inherited, name);
	return true;
}

void span_channel_export(uint64_t outer)
{
	char value[sizeof(address.sun_path) + 24];

	snprintf(value, sizeof(value), "%s:%" PRIu64, address.sun_path + 1, outer);
	setenv(SPAN_OUTER_VARIABLE, value, true);
}

static void *map(void *place, size_t size, int flags, int fd)
{
	long mapped = syscall(SYS_mmap, place, size, PROT_READ | PROT_WRITE, flags, fd, 0L);

	return mapped == -1 ? NULL : (void *)mapped;
}

void *span_map_private(void *place, size_t size)
{
	return map(place, size,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (place ? MAP_FIXED : 0), -1);
}

static void pause_briefly(void)
{
	struct timespec time = clock_timespec(POLL_NS);

	syscall(SYS_nanosleep, &time, NULL);
}

/* Anybody can listen under the name of a daemon that has gone, so the listener's uid decides. */
static int dial(int fd, int64_t until_ns)
{
	struct ucred peer = {.uid = (uid_t)-1};
	long r;

	while ((r = or_errno(syscall(SYS_connect, fd, &address, address_length))) == -EAGAIN) {
		if (clock_now_ns() > until_ns)
			return -ETIMEDOUT;
		pause_briefly();
	}
	if (r == 0)
		r = or_errno(
			getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}));
	if (r < 0)
		return (int)r;
	return peer.uid == geteuid() || peer.uid == 0 ? 0 : -ECONNREFUSED;
}

/* Returns the memory's descriptor. */
static int receive(int fd, int64_t until_ns)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	char accepted = 0;
	struct msghdr message = {
		.msg_iov = &(struct iovec){&accepted, 1},
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = CMSG_LEN(sizeof(int)),
	};
	long r;

	while ((r = or_errno(syscall(SYS_recvmsg, fd, &message, MSG_CMSG_CLOEXEC))) == -EAGAIN) {
		int64_t left_ns = until_ns - clock_now_ns();
		struct timespec left = clock_timespec(left_ns);

		if (left_ns <= 0)
			return -ETIMEDOUT;
		syscall(SYS_ppoll, (&(struct pollfd){fd, POLLIN, 0}), 1L, &left, NULL, 0L);
	}
	if (r <= 0)
		return -ECONNRESET;
	if (!accepted)
		return -ECONNREFUSED;

	const struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
	int memory_fd = -EMFILE;
	if (rights && rights->cmsg_len == CMSG_LEN(sizeof(int)))
		memcpy(&memory_fd, CMSG_DATA(rights), sizeof(int));
	return memory_fd;
}

static int ask_for_memory(void)
{
	struct span_hello hello = {SPAN_PROTOCOL, getpid(), gettid()};
	int64_t until_ns = clock_now_ns() + ANSWER_PATIENCE_NS;
	int fd = (int)syscall(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0)
		return -errno;

	int r = dial(fd, until_ns);
	if (r == 0) {
		/* If this fails, the answer says why. */
		syscall(SYS_sendto, fd, &hello, sizeof(hello), MSG_NOSIGNAL, NULL, 0);
		r = receive(fd, until_ns);
	}
	syscall(SYS_close, fd);
	return r;
}

static void show_life(struct span_memory *memory)
{
	pthread_mutexattr_t attributes;

	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	if (pthread_mutex_init(&memory->life, &attributes) == 0)
		pthread_mutex_lock(&memory->life);
	pthread_mutexattr_destroy(&attributes);
}

bool span_channel_is_due(void)
{
	return retry_at_ns != INT64_MAX && clock_now_ns() >= retry_at_ns;
}

bool span_channel_open(struct span_channel *channel)
{
	int fd = ask_for_memory();
	struct span_memory *memory = fd < 0 ? NULL : map(NULL, sizeof(*memory), MAP_SHARED, fd);
	if (fd >= 0)
		syscall(SYS_close, fd);
	if (!memory) {
		int64_t pause_ns = fd == -ETIMEDOUT ? RETRY_SILENT_NS : RETRY_NS;

		retry_at_ns = fd == -ECONNREFUSED ? INT64_MAX : clock_now_ns() + pause_ns;
		return false;
	}
	show_life(memory);
	*channel = (struct span_channel){.memory = memory};
	return true;
}

void span_channel_close(struct span_channel *channel)
{
	struct span_memory *memory = channel->memory;

	if (!memory)
		return;
	channel->memory = NULL;
	memory->ended = true;
	pthread_mutex_unlock(&memory->life);
	syscall(SYS_munmap, memory, sizeof(*memory));
}

/* It stays mapped, since after a raw clone() the C library's list of robust locks leads there. */
void span_channel_disown(struct span_channel *channel)
{
	if (channel->memory)
		span_map_private(channel->memory, sizeof(*channel->memory));
	channel->memory = NULL;
}

uint64_t span_channel_take_flow(struct span_channel *channel)
{
	if (channel->flows_left == 0) {
		channel->next_flow = atomic_exchange(&channel->memory->next_flows, 0);
		if (!channel->next_flow)
			return 0;
		channel->flows_left = SPAN_FLOW_BLOCK - 1;
	}
	channel->flows_left--;
	return ++channel->next_flow;
}

/* A daemon that has stopped costs one wait, and after that only records. */
static bool await_room(struct span_channel *channel, uint64_t end, bool vital)
{
	struct span_memory *memory = channel->memory;

	for (int64_t until_ns = 0;; pause_briefly()) {
		channel->tail = memory->tail;
		if (end - channel->tail <= SPAN_QUEUE_BYTES)
			return true;
		if (!(vital || memory->recording) || channel->stuck_since == channel->tail + 1)
			return false;
		if (!until_ns)
			until_ns = clock_now_ns() + ROOM_PATIENCE_NS;
		if (clock_now_ns() > until_ns)
			channel->stuck_since = channel->tail + 1;
	}
}

struct span_entry *span_channel_reserve(struct span_channel *channel, size_t length, bool vital)
{
	struct span_memory *memory = channel->memory;
	uint64_t head = atomic_load_explicit(&memory->head, memory_order_relaxed);
	uint64_t end = head + span_entry_room(length);

	if (end - channel->tail > SPAN_QUEUE_BYTES && !await_room(channel, end, vital)) {
		memory->dropped++;
		return NULL;
	}
	return (struct span_entry *)(memory->queue + head % SPAN_QUEUE_BYTES);
}

void span_channel_publish(struct span_channel *channel, size_t length)
{
	_Atomic uint64_t *head = &channel->memory->head;
	uint64_t end = atomic_load_explicit(head, memory_order_relaxed) + span_entry_room(length);

	atomic_store_explicit(head, end, memory_order_release);
}
