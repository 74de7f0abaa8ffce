#include "library/channel/hello.h"

#include <poll.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/util.h"
#include "library/system.h"

#define ANSWER_PATIENCE_NS (5 * NS_PER_S)
#define QUICK_PATIENCE_NS (500 * NS_PER_MS)
#define RETRY_NS (100 * NS_PER_MS)
#define RETRY_SILENT_NS (60 * NS_PER_S)
#define POLL_NS (100 * NS_PER_US)
#define LONGEST_VARIABLE 96
#define CLOCK_GAP_NS (50 * NS_PER_US)

/* A library in other people's programs has nowhere else to keep these. */
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static socklen_t address_length;
static _Atomic int64_t retry_at_ns;
static size_t variables_length;
static char variables[HELLO_TEXT_MAX];

static bool is_of_a_launcher(const char *variable)
{
	static const char starts[][8] = {"RANK=",   "WORLD_",  "TORCHEL", "OMPI_CO",
					 "PMI",     "PALS_RA", "FLUX_",   "SLURM_P",
					 "SLURM_S", "SLURM_J", "PBS_JOB", "LSB_JOB"};

	for (size_t i = 0; i < COUNT_OF(starts); i++)
		if (*variable == *starts[i] && strncmp(variable, starts[i], strlen(starts[i])) == 0)
			return true;
	return false;
}

/* Now, since the program may write over its environment, and may be gone when the daemon looks. */
static void keep_launch_variables(void)
{
	for (char **variable = environ; *variable; variable++) {
		size_t size = is_of_a_launcher(*variable) ? strlen(*variable) + 1 : SIZE_MAX;

		if (size <= LONGEST_VARIABLE && variables_length + size <= sizeof(variables)) {
			memcpy(variables + variables_length, *variable, size);
			variables_length += size;
		}
	}
}

const char *hello_init(void)
{
	const char *name = secure_getenv(SPAN_SOCKET_VARIABLE);
	size_t length = name ? strlen(name) : 0;

	if (length == 0 || length > sizeof(address.sun_path) - 3)
		return NULL;
	memcpy(address.sun_path + 1, name, length + 1);
	address_length = offsetof(struct sockaddr_un, sun_path) + 1 + length;
	keep_launch_variables();
	return address.sun_path + 1;
}

/* Anybody can listen under the name of a daemon that has gone, so the listener's uid decides. */
static int check_peer(long fd)
{
	struct ucred peer = {.uid = (uid_t)-1};
	socklen_t size = sizeof(peer);
	long r = SYSTEM(getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);

	if (r < 0)
		return (int)r;
	return peer.uid == 0 || peer.uid == (uid_t)SYSTEM(geteuid) ? 0 : -ECONNREFUSED;
}

static int dial(bool quick, int64_t patience_ns)
{
	struct sockaddr_un to = address;
	int64_t until_ns = system_now_ns() + patience_ns;
	long fd = SYSTEM(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK), r;
	if (fd < 0)
		return (int)fd;

	((char *)&to)[address_length] = QUICK_SOCKET_SUFFIX[0];
	while ((r = SYSTEM(connect, fd, &to, address_length + quick)) == -EAGAIN &&
	       system_now_ns() < until_ns)
		system_sleep_ns(POLL_NS);
	r = r == 0 ? check_peer(fd) : r;
	if (r == 0)
		return (int)fd;
	SYSTEM(close, fd);
	return r == -EAGAIN ? -ETIMEDOUT : (int)r;
}

static struct hello make_hello(enum hello_kind kind)
{
	struct hello hello = {
		.protocol = SPAN_PROTOCOL,
		.kind = kind,
		.pid = (int32_t)SYSTEM(getpid),
		.tid = (int32_t)SYSTEM(gettid),
		.parent = (int32_t)SYSTEM(getppid),
		.program = hash_bytes(0, (const void *)getauxval(AT_RANDOM), 16),
	};

	SYSTEM(prctl, PR_GET_NAME, hello.comm);
	for (int tries = 0; tries < 8; tries++) {
		hello.monotonic_ns = system_now_ns();
		hello.realtime_ns = system_clock_ns(CLOCK_REALTIME);
		if (system_now_ns() - hello.monotonic_ns < CLOCK_GAP_NS)
			break;
	}
	return hello;
}

static int say(int fd, const struct hello *hello, const char *text, size_t length, int memory_fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = "";
	struct cmsghdr *rights = (struct cmsghdr *)control;
	struct iovec parts[] = {{(void *)hello, sizeof(*hello)},
				{(void *)text, MIN(length, HELLO_TEXT_MAX)}};
	struct msghdr message = {
		.msg_iov = parts,
		.msg_iovlen = COUNT_OF(parts),
		.msg_control = control,
		.msg_controllen = memory_fd < 0 ? 0 : sizeof(control),
	};

	rights->cmsg_len = CMSG_LEN(sizeof(int));
	rights->cmsg_level = SOL_SOCKET;
	rights->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(rights), &memory_fd, sizeof(int));

	long r = SYSTEM(sendmsg, fd, &message, MSG_NOSIGNAL);
	return (int)MIN(r, 0);
}

/* Returns the descriptor that comes with the answer, or -EMFILE if none does. */
static int hear(int fd, void *answer, size_t size)
{
	int64_t until_ns = system_now_ns() + ANSWER_PATIENCE_NS;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct iovec part = {answer, size};
	struct msghdr message = {
		.msg_iov = &part,
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = CMSG_LEN(sizeof(int)),
	};
	long r;

	while ((r = SYSTEM(recvmsg, fd, &message, MSG_CMSG_CLOEXEC)) == -EAGAIN) {
		int64_t left_ns = until_ns - system_now_ns();
		struct timespec left = clock_timespec(left_ns);
		struct pollfd readable = {fd, POLLIN, 0};

		if (left_ns <= 0)
			return -ETIMEDOUT;
		SYSTEM(ppoll, &readable, 1, &left);
	}
	if (r <= 0)
		return -ECONNRESET;

	const struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
	int memory_fd = -EMFILE;
	if (rights && rights->cmsg_len == CMSG_LEN(sizeof(int)))
		memcpy(&memory_fd, CMSG_DATA(rights), sizeof(int));
	return memory_fd;
}

static void note_failure(int error)
{
	int64_t pause_ns = error == -ETIMEDOUT ? RETRY_SILENT_NS : RETRY_NS;

	retry_at_ns = error == -ECONNREFUSED ? INT64_MAX : system_now_ns() + pause_ns;
}

static long map_memory(long fd)
{
	return SYSTEM(mmap, NULL, sizeof(struct span_memory), PROT_READ | PROT_WRITE, MAP_SHARED,
		      fd);
}

/* Past the limit on the size of files, even one in memory gets us a SIGXFSZ. */
static long make_memory(void)
{
	struct rlimit limit = {0};

	SYSTEM(prlimit64, 0, RLIMIT_FSIZE, NULL, &limit);
	if (limit.rlim_cur < sizeof(struct span_memory))
		return -EFBIG;

	long fd = SYSTEM(memfd_create, "flowfs-spans", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0 || (SYSTEM(ftruncate, fd, sizeof(struct span_memory)) == 0 &&
		       SYSTEM(fcntl, fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0))
		return fd;
	SYSTEM(close, fd);
	return -ENOMEM;
}

/* These two return an address, or a negative errno. */
static long bring_memory(void)
{
	struct hello hello = make_hello(HELLO_BRING);
	long fd = make_memory();
	if (fd < 0)
		return fd;

	long memory = map_memory(fd);
	int to = memory < 0 ? (int)memory : dial(true, QUICK_PATIENCE_NS);
	if (to >= 0)
		((struct span_memory *)memory)->recording = true;

	int r = to < 0 ? to : say(to, &hello, variables, variables_length, (int)fd);
	if (to >= 0)
		SYSTEM(close, to);
	SYSTEM(close, fd);
	if (r < 0 && memory >= 0)
		SYSTEM(munmap, memory, sizeof(struct span_memory));
	return r < 0 ? r : memory;
}

static long ask_for_memory(void)
{
	struct hello hello = make_hello(HELLO_JOIN);
	char accepted = 1;
	int to = dial(false, ANSWER_PATIENCE_NS);
	if (to < 0)
		return to;

	/* If this fails, the answer says why. */
	say(to, &hello, variables, variables_length, -1);
	int fd = hear(to, &accepted, 1);
	SYSTEM(close, to);
	if (fd < 0)
		return accepted ? fd : -ECONNREFUSED;

	long memory = map_memory(fd);
	SYSTEM(close, fd);
	return memory;
}

struct span_memory *hello_join(bool quick)
{
	long memory = quick ? bring_memory() : -EAGAIN;

	if (memory < 0 && memory != -ETIMEDOUT)
		memory = ask_for_memory();
	if (memory >= 0)
		return (struct span_memory *)memory;
	note_failure((int)memory);
	return NULL;
}

bool hello_is_due(void)
{
	return retry_at_ns != INT64_MAX && system_now_ns() >= retry_at_ns;
}

void hello_tell_unseen(enum unseen_reason reason, pid_t pid, const char *comm, const char *path)
{
	struct hello hello = make_hello(HELLO_UNSEEN);
	int to = hello_is_due() ? dial(false, QUICK_PATIENCE_NS) : -EAGAIN;
	if (to < 0)
		return;

	hello.what = reason;
	hello.subject = pid;
	if (comm)
		*(char *)mempcpy(hello.comm, comm, strnlen(comm, sizeof(hello.comm) - 1)) = '\0';
	say(to, &hello, path, path ? strlen(path) : 0, -1);
	SYSTEM(close, to);
}

bool hello_ask_fault(enum op op, const char *path, size_t length, struct fault_answer *answer)
{
	struct hello hello = make_hello(HELLO_FAULT);

	*answer = (struct fault_answer){0};
	hello.what = op;
	if (!hello_is_due())
		return false;

	int to = dial(false, ANSWER_PATIENCE_NS), r = to;
	if (to >= 0) {
		say(to, &hello, path, length, -1);
		r = hear(to, answer, sizeof(*answer));
		SYSTEM(close, to);
	}
	if (r == -ETIMEDOUT || r == -ECONNREFUSED)
		note_failure(r);
	return answer->hit;
}

bool hello_daemon_lives(void)
{
	int to = dial(false, 0);

	if (to >= 0)
		SYSTEM(close, to);
	return to != -ECONNREFUSED;
}
