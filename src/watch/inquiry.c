#include "watch/inquiry.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/hash.h"
#include "base/launch.h"
#include "base/proc.h"
#include "base/text.h"
#include "base/thread.h"

#define MOST_RUNNING 64

struct inquiry {
	pid_t pid;
	pid_t tid;
	bool done;
	bool forsaken;
	struct facts facts;
};

/* Shared by all inquiries, which may outlive whoever started them. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static unsigned running;

static void read_string(pid_t tid, uint64_t address, char *text, size_t size)
{
	AUTO_CLOSE int fd = proc_open(tid, "mem", 0);
	ssize_t length = fd < 0 || address == 0 ? 0 : pread(fd, text, size - 1, (off_t)address);

	text[MAX(length, 0)] = '\0';
}

/* Empty for a pipe or a socket. Reading the link never asks the file's filesystem. */
static void read_descriptor(pid_t tid, int fd, char *path, size_t size)
{
	char link[64];

	if (fd == AT_FDCWD)
		snprintf(link, sizeof(link), "/proc/%d/cwd", tid);
	else
		snprintf(link, sizeof(link), "/proc/%d/fd/%d", tid, fd);

	ssize_t length = readlink(link, path, size - 1);
	path[length > 0 && path[0] == '/' ? length : 0] = '\0';
}

static void read_path(pid_t tid, enum call_operand operand, const uint64_t *arguments, char *path)
{
	char name[PATH_MAX] = "";

	if (operand == OPERAND_NONE)
		return;
	if (operand != OPERAND_FD)
		read_string(tid, arguments[operand == OPERAND_AT], name, sizeof(name));
	if (name[0] == '/') {
		memcpy(path, name, sizeof(name));
		return;
	}
	if (operand == OPERAND_PATH && !*name)
		return;
	read_descriptor(tid, operand == OPERAND_PATH ? AT_FDCWD : (int)arguments[0], path,
			PATH_MAX);
	if (*path && *name)
		text_append(path, PATH_MAX, "%s%s", path[1] ? "/" : "", name);
}

/* The line is "running", "-1 SP PC" outside a call, or the call's number and its arguments. */
static void read_call(pid_t tid, struct facts *facts)
{
	char line[256];
	char *at;
	uint64_t arguments[2];

	if (proc_read_line(tid, "syscall", line, sizeof(line)) < 0)
		return;
	long number = strtol(line, &at, 10);
	if (at == line || number < 0)
		return;
	for (size_t i = 0; i < COUNT_OF(arguments); i++)
		arguments[i] = strtoull(at, &at, 16);

	struct call_info call = call_look_up(number, arguments[1]);
	facts->kind = call.kind;
	if (call.name)
		snprintf(facts->syscall, sizeof(facts->syscall), "%s", call.name);
	else
		snprintf(facts->syscall, sizeof(facts->syscall), "syscall_%ld", number);
	read_path(tid, call.operand, arguments, facts->path);
	facts->call_print =
		hash_bytes(hash_bytes(0, line, strlen(line)), facts->path, strlen(facts->path));
}

static uint64_t read_io_print(pid_t tid)
{
	AUTO_FREE char *text = NULL;
	char name[32];

	snprintf(name, sizeof(name), "task/%d/io", tid);
	ssize_t length = proc_read(tid, name, &text);
	return length > 0 ? hash_bytes(0, text, length) : 0;
}

/* By the freezer of cgroup v1. That of v2 leaves threads in state S, which raises no suspicion. */
static bool is_frozen(pid_t tid)
{
	static const char controller[] = ":freezer:";
	AUTO_FREE char *groups = NULL;
	const char *group =
		proc_read(tid, "cgroup", &groups) > 0 ? strstr(groups, controller) : NULL;
	char path[PATH_MAX];
	char state[8] = "";

	if (!group)
		return false;
	group += strlen(controller);
	snprintf(path, sizeof(path), "/sys/fs/cgroup/freezer%.*s/freezer.state",
		 (int)strcspn(group, "\n"), group);

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd >= 0 && read(fd, state, sizeof(state) - 1) > 0 && strncmp(state, "FR", 2) == 0;
}

static void publish(struct inquiry *inquiry, const struct facts *facts, bool done)
{
	pthread_mutex_lock(&lock);
	inquiry->facts = *facts;
	inquiry->done = done;
	if (done) {
		running--;
		pthread_cond_broadcast(&ended);
		if (inquiry->forsaken)
			free(inquiry);
	}
	pthread_mutex_unlock(&lock);
}

/* What may excuse the wait comes first. */
static void *inquire(void *argument)
{
	struct inquiry *inquiry = argument;
	struct record_process process = {.pid = inquiry->pid, .rank = NO_RANK};
	struct facts facts = {.rank = NO_RANK, .frozen = is_frozen(inquiry->tid)};

	publish(inquiry, &facts, false);
	read_call(inquiry->tid, &facts);
	facts.io_print = read_io_print(inquiry->tid);
	publish(inquiry, &facts, false);
	launch_describe(inquiry->tid, &process);
	facts.rank = process.rank;
	publish(inquiry, &facts, true);
	return NULL;
}

struct inquiry *inquiry_start(pid_t pid, pid_t tid, int64_t until_ns)
{
	struct inquiry *inquiry = malloc(sizeof(*inquiry));
	if (!inquiry)
		return NULL;

	*inquiry = (struct inquiry){.pid = pid, .tid = tid, .facts.rank = NO_RANK};
	pthread_mutex_lock(&lock);
	while (running >= MOST_RUNNING && thread_wait_until(&ended, &lock, until_ns))
		;
	bool started = running < MOST_RUNNING &&
		       thread_start(NULL, "flowfs-inquiry", inquire, inquiry) == 0;
	running += started;
	pthread_mutex_unlock(&lock);
	if (started)
		return inquiry;
	free(inquiry);
	return NULL;
}

void inquiry_finish(struct inquiry *inquiry, int64_t until_ns, struct facts *facts)
{
	if (!inquiry) {
		*facts = (struct facts){.rank = NO_RANK};
		return;
	}
	pthread_mutex_lock(&lock);
	while (!inquiry->done && thread_wait_until(&ended, &lock, until_ns))
		;
	*facts = inquiry->facts;
	inquiry->forsaken = true;
	if (inquiry->done)
		free(inquiry);
	pthread_mutex_unlock(&lock);
}
