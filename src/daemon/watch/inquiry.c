#include "daemon/watch/inquiry.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/aside.h"
#include "base/hash.h"
#include "base/launch.h"
#include "base/proc.h"
#include "base/text.h"

#define MOST_RUNNING 64

struct inquiry {
	pid_t pid;
	pid_t tid;
	atomic_bool frozen;
	atomic_bool has_facts; /* all but the rank */
	struct facts facts;
	int32_t rank;
};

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

static bool is_below(const char *path, const char *directory)
{
	return strncmp(path, directory, strlen(directory)) == 0;
}

/* By its path alone, since some stores ask a server even for the type of a file. */
static bool is_stream(const char *path)
{
	return !*path || is_below(path, "/proc/") || is_below(path, "/sys/") ||
	       (is_below(path, "/dev/") && !is_below(path, "/dev/shm/"));
}

/* Of a call on two descriptors, PATH is that of the file, or of the first if both are files. */
static enum call_kind read_descriptors(pid_t tid, int first, int second, char *path)
{
	char other[PATH_MAX];

	read_descriptor(tid, first, path, PATH_MAX);
	read_descriptor(tid, second, other, sizeof(other));
	if (is_stream(path) == is_stream(other))
		return is_stream(path) ? CALL_ON_STREAM : CALL_ON_PATH;
	if (is_stream(path))
		memcpy(path, other, sizeof(other));
	return CALL_ON_BOTH;
}

static void read_path(pid_t tid, enum call_operand operand, const uint64_t *arguments, char *path)
{
	char name[PATH_MAX] = "";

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

static enum call_kind read_operands(pid_t tid, enum call_operand operand, const uint64_t *arguments,
				    char *path)
{
	int first = (int)arguments[0];

	switch (operand) {
	case OPERAND_FD:
		return read_descriptors(tid, first, first, path);
	case OPERAND_FDS:
		return read_descriptors(tid, first, (int)arguments[1], path);
	case OPERAND_COPY:
		return read_descriptors(tid, first, (int)arguments[2], path);
	case OPERAND_PATH:
	case OPERAND_AT:
		read_path(tid, operand, arguments, path);
		return CALL_ON_PATH;
	default:
		return CALL_ANY;
	}
}

/* The line is "running", "-1 SP PC" outside a call, or the call's number and its arguments. */
static void read_call(pid_t tid, struct facts *facts)
{
	char line[256];
	char *at;
	uint64_t arguments[3];

	if (proc_read_line(tid, "syscall", line, sizeof(line)) < 0)
		return;
	long number = strtol(line, &at, 10);
	facts->awake = at == line;
	if (facts->awake)
		return;
	facts->call_print = hash_bytes(0, line, strlen(line));
	if (number < 0)
		return;
	for (size_t i = 0; i < COUNT_OF(arguments); i++)
		arguments[i] = strtoull(at, &at, 16);

	struct call_info call = call_look_up(number, arguments[1]);
	if (call.name)
		snprintf(facts->syscall, sizeof(facts->syscall), "%s", call.name);
	else
		snprintf(facts->syscall, sizeof(facts->syscall), "syscall_%ld", number);

	enum call_kind found = read_operands(tid, call.operand, arguments, facts->path);
	facts->kind = call.kind == CALL_ANY ? found : call.kind;
	facts->call_print = hash_bytes(facts->call_print, facts->path, strlen(facts->path));
}

static uint64_t read_io_print(pid_t tid)
{
	AUTO_FREE char *text = NULL;
	char name[32];
	uint64_t minor = 0;
	uint64_t major = 0;

	snprintf(name, sizeof(name), "task/%d/io", tid);
	ssize_t length = proc_read(tid, name, &text);
	proc_read_faults(tid, &minor, &major);
	return length > 0 ? hash_bytes(minor + major, text, length) : 0;
}

bool inquiry_is_frozen(pid_t tid)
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

/* What may excuse the wait comes first. */
static void inquire(void *task)
{
	struct inquiry *inquiry = task;
	struct record_process process = {.pid = inquiry->pid, .rank = NO_RANK};

	inquiry->frozen = inquiry_is_frozen(inquiry->tid);
	read_call(inquiry->tid, &inquiry->facts);
	inquiry->facts.io_print = read_io_print(inquiry->tid);
	inquiry->has_facts = true;
	launch_describe(inquiry->tid, &process);
	inquiry->rank = process.rank;
}

struct inquiry *inquiry_start(pid_t pid, pid_t tid, int64_t until_ns)
{
	static struct aside_kind inquiries = {
		.thread = "flowfs-inquiry", .most = MOST_RUNNING, .run = inquire};

	return aside_start(&inquiries, &(struct inquiry){.pid = pid, .tid = tid},
			   sizeof(struct inquiry), until_ns);
}

void inquiry_finish(struct inquiry *inquiry, int64_t until_ns, struct facts *facts)
{
	bool done = inquiry && aside_wait(inquiry, until_ns);

	*facts = inquiry && inquiry->has_facts ? inquiry->facts : (struct facts){0};
	facts->frozen = inquiry && inquiry->frozen;
	facts->rank = done ? inquiry->rank : NO_RANK;
	aside_drop(inquiry);
}
