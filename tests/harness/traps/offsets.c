/* Offsets that are shared, short transfers, and every form of the calls. */
#include "traps.h"

#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

enum {
	SHARERS = 4,
	TURNS = 200,
	UNIT = 16
};

static char *heir[] = {"traps", "--heir", NULL};
static int shared;

SCENARIO(offset_over_dup)
{
	int fd = used("f");
	int copies[] = {dup(fd), dup2(fd, 20), dup3(fd, 21, O_CLOEXEC), fcntl(fd, F_DUPFD, 900)};

	for (int i = 0; i < 4; i++) {
		WROTE(write(copies[i], "abcd", i + 1));
		SHOW(position(fd));
	}
	SHOW(lseek(fd, 2, SEEK_SET));
	close(fd);
	for (int i = 0; i < 4; i++)
		GOT(read(copies[i], buffer, 3));
	SHOW(lseek(copies[0], -1, SEEK_END));
	WROTE(syscall(SYS_write, copies[1], "raw", 3));
	WROTE(write(copies[2], "end", 3));
}

SCENARIO(offset_over_fork_and_exec)
{
	int fd = used("f");

	IN_CHILD(WROTE(write(fd, "child", 5)));
	WROTE(write(fd, "parent", 6));
	IN_CHILD(dup2(fd, 9), execv(SELF, heir));
	WROTE(write(fd, "parent", 6));
	SHOW(position(fd));
	dup2(fd, 9);
	execv(SELF, heir);
}

SCENARIO(vfork_and_spawn)
{
	int fd = used("f");
	int other = used("g");
	posix_spawn_file_actions_t actions;
	pid_t child = vfork(); // NOLINT(*vfork*)

	if (child == 0) {
		// NOLINTBEGIN(*Vfork): as shells and interpreters do
		if (write(fd, "one", 3) != 3 || dup2(other, fd) < 0 || write(fd, "two", 3) != 3)
			_exit(1);
		close(other);
		_exit(0);
		// NOLINTEND(*Vfork)
	}
	reap(child);
	WROTE(6);
	WROTE(write(fd, "to f", 4));
	WROTE(write(other, "to g", 4));
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, fd, 9);
	MUST(posix_spawn(&child, SELF, &actions, NULL, heir, environ) == 0);
	reap(child);
	WROTE(write(fd, "last", 4));
}

/* Sends FD over the socket, or with -1 receives one. */
static int hand_over(int socket, int fd)
{
	_Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof(int))] = {0};
	struct msghdr message = {.msg_iov = &(struct iovec){buffer, 1},
				 .msg_iovlen = 1,
				 .msg_control = room,
				 .msg_controllen = sizeof(room)};
	struct cmsghdr *part = (struct cmsghdr *)room;

	*part = (struct cmsghdr){CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS};
	memcpy(CMSG_DATA(part), &fd, sizeof(fd));
	MUST((fd < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, 0)) == 1);
	memcpy(&fd, CMSG_DATA(part), sizeof(fd));
	return fd;
}

SCENARIO(offset_over_a_socket)
{
	int pair[2] = {0};
	pid_t child;
	int fd;

	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
	child = fork();
	if (child == 0) {
		WROTE(write(hand_over(pair[1], -1), "child", 5));
		_exit(0);
	}
	fd = hand_over(pair[0], used("f"));
	reap(child);
	WROTE(write(fd, "parent", 6));
}

SCENARIO(raw_copy_of_a_growing_file)
{
	int fd = used("f");
	int copy = used("g");

	SHOW(size_of(fd));
	WROTE(write(fd, buffer, 3 * PAGE));
	lseek(fd, 0, SEEK_SET);
	IN_CHILD(WROTE(syscall(SYS_copy_file_range, fd, NULL, copy, NULL, 1L << 30, 0)));
	WROTE(write(copy, "end", 3));
}

SCENARIO(racing_appends)
{
	int fd = used("f");
	pid_t child = fork();
	struct iovec unit = {"sixteen letters\n", UNIT};

	if (child == 0)
		fd = open("f", O_WRONLY | O_APPEND);
	for (int i = 0; i < 10 * TURNS; i++)
		MUST(pwritev2(fd, &unit, 1, 0, child ? RWF_APPEND : 0) == UNIT);
	if (child == 0)
		_exit(0);
	reap(child);
	WROTE(20 * TURNS * UNIT);
	SHOW(size_of(fd));
}

static void *write_units(void *unused)
{
	for (int i = 0; i < TURNS; i++)
		MUST(write(shared, "sixteen letters\n", UNIT) == UNIT);
	return unused;
}

static void *read_to_the_end(void *total)
{
	char unit[UNIT];
	long got;

	while ((got = read(shared, unit, UNIT)) > 0)
		__atomic_add_fetch((long *)total, got, __ATOMIC_RELAXED);
	return NULL;
}

static void in_threads(void *(*work)(void *), void *argument)
{
	pthread_t threads[SHARERS];

	for (int i = 0; i < SHARERS; i++)
		MUST(pthread_create(&threads[i], NULL, work, argument) == 0);
	for (int i = 0; i < SHARERS; i++)
		pthread_join(threads[i], NULL);
}

SCENARIO(offset_over_threads)
{
	long total = 0;

	shared = used("f");
	in_threads(write_units, NULL);
	WROTE(SHARERS * TURNS * UNIT);
	SHOW(position(shared));
	lseek(shared, 0, SEEK_SET);
	in_threads(read_to_the_end, &total);
	GOT(total);
	SHOW(position(shared));
}

SCENARIO(offset_over_racing_processes)
{
	pid_t children[SHARERS];

	shared = used("f");
	for (int i = 0; i < SHARERS; i++) {
		children[i] = fork();
		if (children[i] == 0)
			_exit(write_units(NULL) != NULL);
	}
	for (int i = 0; i < SHARERS; i++)
		reap(children[i]);
	WROTE(SHARERS * TURNS * UNIT);
	SHOW(position(shared));
}

SCENARIO(short_reads)
{
	int fd = used("f");

	GOT(read(fd, buffer, 100));
	SHOW(position(fd));
	lseek(fd, 7, SEEK_SET);
	GOT(read(fd, buffer, 100));
	WROTE(write(fd, "next", 4));
	GOT(read(fd, buffer, 0));
	lseek(fd, 1000, SEEK_SET);
	GOT(read(fd, buffer, 100));
	WROTE(write(fd, "", 0));
	SHOW(position(fd));
	SHOW(size_of(fd));
	SHOW(ftruncate(fd, 5));
	GOT(pread(fd, buffer, 100, 0));
	WROTE(write(fd, "far", 3));
	SHOW(lseek(fd, 0, SEEK_END));
}

SCENARIO(file_size_limit)
{
	int fd = used("f");

	MUST(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
	MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){15, 15}) == 0);
	WROTE(write(fd, "abcdefghij", 10));
	SHOW(position(fd));
	WROTE(write(fd, "abcdefghij", 10));
	SHOW(position(fd));
}

SCENARIO(bad_arguments)
{
	int fd = used("f");
	void *nowhere = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct iovec one = {buffer, 1};
	volatile int negative = -1;
	static struct iovec many[IOV_MAX + 1];

	lseek(fd, 2, SEEK_SET);
	SHOW(write(fd, nowhere, 4));
	SHOW(pwrite(fd, "x", 1, -1));
	SHOW(pread(fd, buffer, 1, -1));
	SHOW(preadv(fd, &one, 1, -1));
	SHOW(pwritev2(fd, &one, 1, -2, 0));
	SHOW(pread(fd, buffer, 2, LONG_MAX));
	SHOW(writev(fd, nowhere, 1));
	SHOW(readv(fd, nowhere, 1));
	SHOW(pwritev(fd, nowhere, 1, 0));
	SHOW(writev(fd, &one, negative));
	SHOW(writev(fd, &one, 0));
	SHOW(writev(fd, many, IOV_MAX + 1));
	SHOW(writev(fd, &(struct iovec){buffer, (size_t)-1}, 1));
	SHOW(write(fd, buffer, (size_t)negative));
	SHOW(pwritev2(fd, &one, 1, -1, 1 << 30));
	SHOW(write(-1, "x", 1));
	SHOW(write(INT_MAX, "x", 1));
	SHOW(read(open(".", O_RDONLY), buffer, 1));
	SHOW(position(fd));
}

// NOLINTBEGIN(*reserved-identifier,cert-dcl*,*identifier-naming): what _FORTIFY_SOURCE calls
ssize_t __read_chk(int fd, void *data, size_t size, size_t room);
ssize_t __pread_chk(int fd, void *data, size_t size, off_t offset, size_t room);
ssize_t __pread64_chk(int fd, void *data, size_t size, off64_t offset, size_t room);
// NOLINTEND(*reserved-identifier,cert-dcl*,*identifier-naming)

SCENARIO(every_form)
{
	int fd = used("f");
	struct iovec out[] = {{"ab", 2}, {NULL, 0}, {"cde", 3}};
	struct iovec in[] = {{buffer, 2}, {NULL, 0}, {buffer + 9, 3}};

	WROTE(pwrite(fd, "one", 3, 30));
	WROTE(pwrite64(fd, "two", 3, 35));
	WROTE(writev(fd, out, 3));
	WROTE(pwritev(fd, out, 3, 40));
	WROTE(pwritev64(fd, out, 3, 45));
	WROTE(pwritev2(fd, out, 3, 50, 0));
	WROTE(pwritev2(fd, out, 3, -1, 0));
	WROTE(pwritev64v2(fd, out, 3, 55, 0));
	SHOW(position(fd));
	lseek(fd, 0, SEEK_SET);
	GOT(pread64(fd, buffer, 4, 30));
	GOT(readv(fd, in, 3));
	GOT(preadv(fd, in, 3, 41));
	GOT(preadv64(fd, in, 3, 42));
	GOT(preadv2(fd, in, 3, 58, 0));
	GOT(preadv2(fd, in, 3, -1, 0));
	GOT(preadv64v2(fd, in, 3, 43, 0));
	GOT(__read_chk(fd, buffer, 4, 4));
	GOT(__pread_chk(fd, buffer, 4, 1, 4));
	GOT(__pread64_chk(fd, buffer, 4, 2, 4));
	SHOW(position(fd));
}

static void leave(int number)
{
	_exit(number != SIGABRT);
}

SCENARIO(overflow_is_still_caught)
{
	int fd = used("f");

	MUST(signal(SIGABRT, leave) != SIG_ERR);
	IN_CHILD(__read_chk(fd, buffer, 5, 4), _exit(1));
	IN_CHILD(__pread_chk(fd, buffer, 5, 0, 4), _exit(1));
	IN_CHILD(__pread64_chk(fd, buffer, 5, 0, 4), _exit(1));
}

SCENARIO(stdio_beside_write)
{
	int fd = used("f");
	FILE *stream = fdopen(fd, "r+");

	for (int i = 0; i < 3; i++) {
		WROTE(fprintf(stream, "stdio %d", i));
		MUST(fflush(stream) == 0);
		WROTE(write(fd, "plain", 5));
	}
	SHOW(position(fd));
	MUST(fclose(stream) == 0);
	stream = fopen("f", "a");
	WROTE(fprintf(stream, "appended"));
	MUST(fclose(stream) == 0);
}
