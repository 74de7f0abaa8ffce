#include "base/proc.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/util.h"

/* Signals whose default action leaves the process alive. */
#define HARMLESS_SIGNALS                                                                           \
	(SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH) |   \
	 SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))

int proc_open(pid_t pid, const char *name, int flags)
{
	char path[96];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return (int)or_errno(open(path, O_RDONLY | O_CLOEXEC | flags));
}

static ssize_t read_whole(int fd, char **text)
{
	if (fd < 0)
		return fd;

	char *buffer = NULL;
	size_t length = 0;
	size_t size = 0;
	ssize_t got;
	do {
		if (length + 1 >= size) {
			size = MAX(size * 2, 4 * KIB);
			char *larger = realloc(buffer, size);
			if (!larger) {
				got = -ENOMEM;
				break;
			}
			buffer = larger;
		}
		got = or_errno(read(fd, buffer + length, size - length - 1));
		length += MAX(got, 0);
	} while (got > 0);

	if (got < 0) {
		free(buffer);
		return got;
	}
	buffer[length] = '\0';
	*text = buffer;
	return (ssize_t)length;
}

ssize_t proc_read(pid_t pid, const char *name, char **text)
{
	AUTO_CLOSE int fd = proc_open(pid, name, 0);

	return read_whole(fd, text);
}

ssize_t proc_read_path(const char *path, char **text)
{
	AUTO_CLOSE int fd = (int)or_errno(open(path, O_RDONLY | O_CLOEXEC));

	return read_whole(fd, text);
}

int proc_read_line(pid_t pid, const char *name, char *line, size_t size)
{
	AUTO_CLOSE int fd = proc_open(pid, name, 0);
	if (fd < 0)
		return fd;

	ssize_t length = or_errno(read(fd, line, size - 1));
	if (length < 0)
		return (int)length;
	if (length > 0 && line[length - 1] == '\n')
		length--;
	line[length] = '\0';
	return 0;
}

const char *proc_field(const char *status, const char *key)
{
	size_t length = strlen(key);

	for (const char *line = status; line; line = strchr(line, '\n')) {
		line += *line == '\n';
		if (strncmp(line, key, length) == 0 && line[length] == ':')
			return line + length + 1 + strspn(line + length + 1, " \t");
	}
	return "";
}

uint64_t proc_field_bits(const char *status, const char *key)
{
	return strtoull(proc_field(status, key), NULL, 16);
}

bool proc_is_killed(pid_t tid, bool was_killed)
{
	AUTO_FREE char *status = NULL;
	if (proc_read(tid, "status", &status) < 0 || !status)
		return false;

	/* A process gives up its memory before it closes its files. */
	if (was_killed && !*proc_field(status, "VmSize"))
		return true;

	/* The fatal signal stays in the shared set while the process closes its files. */
	uint64_t pending = proc_field_bits(status, "SigPnd") | proc_field_bits(status, "ShdPnd");
	uint64_t survived = proc_field_bits(status, "SigBlk") | proc_field_bits(status, "SigIgn") |
			    proc_field_bits(status, "SigCgt") | HARMLESS_SIGNALS;

	/* A debugger may still discard any signal but SIGKILL. */
	if (*proc_field(status, "TracerPid") != '0')
		survived = ~SIGNAL_BIT(SIGKILL);
	return (pending & ~survived) != 0;
}

bool proc_has_ended(pid_t pid)
{
	AUTO_FREE char *status = NULL;
	ssize_t r = proc_read(pid, "status", &status);
	if (r < 0 || !status)
		return r == -ENOENT || r == -ESRCH;

	char state = *proc_field(status, "State");
	return state == 'Z' || state == 'X';
}

bool proc_is_runnable(pid_t tid)
{
	AUTO_FREE char *status = NULL;

	return proc_read(tid, "status", &status) >= 0 && *proc_field(status, "State") == 'R';
}

bool proc_has_code(pid_t tid)
{
	char line[160];
	if (proc_read_line(tid, "statm", line, sizeof(line)) < 0)
		return false;

	char *at = line;
	unsigned long pages = 0;
	for (int field = 1; field <= 4; field++)
		pages = strtoul(at, &at, 10);
	return pages > 0;
}

enum stat_field {
	STAT_MINOR_FAULTS = 10,
	STAT_MAJOR_FAULTS = 12,
	STAT_START_TICKS = 22,
	STAT_FIELDS,
};

/* "stat" waits while the process is in execve(), which can take as long as a store hangs. */
static bool read_stat(pid_t tid, uint64_t fields[STAT_FIELDS])
{
	char name[32];
	char line[1024];

	snprintf(name, sizeof(name), "task/%d/stat", tid);
	if (!proc_has_code(tid) || proc_read_line(tid, name, line, sizeof(line)) < 0)
		return false;

	char *at = strrchr(line, ')');
	for (int field = 3; at && field < STAT_FIELDS && (at = strchr(at + 1, ' ')); field++)
		fields[field] = strtoull(at, NULL, 10);
	return at != NULL;
}

void proc_read_faults(pid_t tid, uint64_t *minor, uint64_t *major)
{
	uint64_t fields[STAT_FIELDS];

	if (!read_stat(tid, fields))
		return;
	*minor = fields[STAT_MINOR_FAULTS];
	*major = fields[STAT_MAJOR_FAULTS];
}

int64_t proc_birth_ns(pid_t tid)
{
	uint64_t fields[STAT_FIELDS];

	if (!read_stat(tid, fields))
		return 0;

	int64_t since_boot_ns =
		((int64_t)fields[STAT_START_TICKS] + 1) * (NS_PER_S / sysconf(_SC_CLK_TCK));
	return clock_now_ns() - clock_read_ns(CLOCK_BOOTTIME) + since_boot_ns;
}

void proc_each_thread(pid_t pid, void (*visit)(pid_t tid, void *context), void *context)
{
	AUTO_CLOSE int fd = proc_open(pid, "task", O_DIRECTORY);
	DIR *directory = fd < 0 ? NULL : fdopendir(fd);
	if (!directory)
		return;

	take_fd(&fd);
	for (struct dirent *entry; (entry = readdir(directory));)
		if (entry->d_name[0] != '.')
			visit((pid_t)strtol(entry->d_name, NULL, 10), context);
	closedir(directory);
}

int64_t proc_cpu_ns(pid_t pid)
{
	clockid_t clock;
	struct timespec time;

	if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) < 0)
		return -ESRCH;
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

bool pids_add(struct pids *pids, pid_t pid)
{
	if (!RESERVE(pids->list, pids->room, pids->count + 1))
		return false;
	pids->list[pids->count++] = pid;
	return true;
}

int proc_add_children(pid_t tid, struct pids *pids)
{
	AUTO_FREE char *text = NULL;
	char name[48];

	snprintf(name, sizeof(name), "task/%d/children", tid);
	ssize_t r = proc_read(tid, name, &text);
	if (r < 0 || !text)
		return (int)r;

	char *at = text;
	for (pid_t child; (child = (pid_t)strtol(at, &at, 10)) > 0;)
		pids_add(pids, child);
	return 0;
}

struct relative {
	pid_t pid;
	pid_t parent;
	bool ended;
};

/* Not every kernel has the "children" file, so this lists each process with its parent. */
static size_t list_processes(struct relative **list)
{
	DIR *directory = opendir("/proc");
	size_t count = 0;

	for (struct dirent *entry; directory && (entry = readdir(directory));) {
		AUTO_FREE char *status = NULL;
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
		if (pid <= 0 || proc_read(pid, "status", &status) < 0 || !status)
			continue;

		struct relative *longer = reallocarray(*list, count + 1, sizeof(**list));
		if (!longer)
			break;
		*list = longer;
		longer[count++] = (struct relative){
			.pid = pid,
			.parent = (pid_t)strtol(proc_field(status, "PPid"), NULL, 10),
			.ended = *proc_field(status, "State") == 'Z',
		};
	}
	if (directory)
		closedir(directory);
	return count;
}

void proc_add_descendants(struct pids *pids)
{
	AUTO_FREE struct relative *list = NULL;
	size_t count = list_processes(&list);

	for (size_t next = 0; next < pids->count; next++)
		for (size_t i = 0; i < count; i++)
			if (list[i].parent == pids->list[next] && pids_add(pids, list[i].pid))
				list[i].parent = -1;
}

int proc_signal_descendants(pid_t pid, int signal)
{
	AUTO_FREE struct relative *list = NULL;
	size_t count = list_processes(&list);
	size_t found = 0;
	int alive = 0;

	/* Descendants move to the front, where each in turn becomes the parent looked for. */
	for (size_t next = 0;; pid = list[next++].pid) {
		for (size_t i = found; i < count; i++) {
			struct relative child = list[i];
			if (child.parent != pid)
				continue;
			list[i] = list[found];
			list[found++] = child;
			alive += kill(child.pid, signal) == 0 && !child.ended;
		}
		if (next == found)
			return alive;
	}
}

struct fd_path proc_fd_path(int fd)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
	return path;
}

bool proc_fd_is_file(int fd)
{
	struct statx file;

	return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &file) == 0 &&
	       S_ISREG(file.stx_mode);
}

pid_t proc_fork_sharing_files(void)
{
#if defined(__s390__) /* its clone() takes the stack first */
	return (pid_t)syscall(SYS_clone, 0, CLONE_FILES | SIGCHLD, 0, 0, 0);
#else
	return (pid_t)syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
#endif
}

unsigned proc_possible_cpus(void)
{
	AUTO_CLOSE int fd = open("/sys/devices/system/cpu/possible", O_RDONLY | O_CLOEXEC);
	char list[256];
	ssize_t length = fd < 0 ? -1 : read(fd, list, sizeof(list) - 1);
	if (length <= 0)
		return (unsigned)MAX(sysconf(_SC_NPROCESSORS_CONF), 1);

	/* "0-63": the last number is the highest. */
	list[length] = '\0';
	while (length > 0 && list[length - 1] != '-' && list[length - 1] != ',')
		length--;
	return (unsigned)strtoul(list + length, NULL, 10) + 1;
}
