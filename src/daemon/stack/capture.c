#include "daemon/stack/capture.h"

#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/proc.h"
#include "daemon/stack/ancestor.h"
#include "daemon/stack/sample.h"

#define ATTEMPTS 4
#define DELETED " (deleted)"

/* The lines of IDs begin with the real one and the effective one. */
static unsigned effective_id(const char *status, const char *key)
{
	char *at;

	strtoul(proc_field(status, key), &at, 10);
	return (unsigned)strtoul(at, NULL, 10);
}

bool capture_identify(struct capture *capture, pid_t tid)
{
	AUTO_FREE char *status = NULL;

	if (proc_read(tid, "status", &status) <= 0)
		return false;
	capture->tid = tid;
	capture->pid = (pid_t)strtol(proc_field(status, "Tgid"), NULL, 10);
	capture->uid = effective_id(status, "Uid");
	capture->gid = effective_id(status, "Gid");
	capture->group_count = 0;

	/* The next line begins with a word. */
	char *end;
	for (const char *at = proc_field(status, "Groups"); capture->group_count < CAPTURE_GROUPS;
	     at = end) {
		gid_t group = (gid_t)strtoul(at, &end, 10);

		if (end == at)
			break;
		capture->groups[capture->group_count++] = group;
	}
	return true;
}

/* START-END rwxp OFFSET MAJOR:MINOR INODE PATH */
static struct region parse_region(char *line)
{
	struct region region = {.start = strtoull(line, &line, 16)};

	region.end = strtoull(line + 1, &line, 16);
	region.is_constant = line[1] == 'r' && line[2] != 'w';
	region.is_code = line[3] == 'x';
	region.offset = strtoull(line + 5, &line, 16);

	unsigned long major = strtoul(line, &line, 16);
	unsigned long minor = strtoul(line + 1, &line, 16);
	region.device = makedev(major, minor);
	region.inode = strtoull(line, &line, 10);
	region.path = line += strspn(line, " ");

	size_t length = strlen(line);
	region.is_deleted =
		length > strlen(DELETED) && strcmp(line + length - strlen(DELETED), DELETED) == 0;
	if (region.is_deleted)
		line[length - strlen(DELETED)] = '\0';
	return region;
}

bool capture_regions(struct capture *capture)
{
	size_t room = 0;

	if (proc_read(capture->tid, "maps", &capture->maps) <= 0)
		return false;
	for (char *rest = capture->maps; rest && strchr(rest, '\n');) {
		if (!RESERVE(capture->regions, room, capture->region_count + 1))
			return false;
		capture->regions[capture->region_count++] = parse_region(strsep(&rest, "\n"));
	}
	return true;
}

static int compare_to_region(const void *address, const void *item)
{
	const struct region *region = item;

	return *(const uint64_t *)address < region->start
		       ? -1
		       : *(const uint64_t *)address >= region->end;
}

const struct region *capture_region(const struct capture *capture, uint64_t address)
{
	return bsearch(&address, capture->regions, capture->region_count, sizeof(struct region),
		       compare_to_region);
}

static bool is_of_file(const struct region *region)
{
	static const char *const in_memory[] = {"/dev/zero", "/dev/shm/", "/memfd:", "/SYSV",
						"/anon_hugepage"};

	for (size_t i = 0; i < COUNT_OF(in_memory); i++)
		if (strncmp(region->path, in_memory[i], strlen(in_memory[i])) == 0)
			return false;
	return region->inode != 0;
}

static void read_excerpt(const struct capture *capture, uint64_t start, struct excerpt *excerpt)
{
	const struct region *region = capture_region(capture, start);
	ssize_t size = 0;

	if (region && !is_of_file(region))
		size = pread(capture->memory_fd, excerpt->bytes,
			     MIN(region->end - start, CAPTURE_BYTES), (off_t)start);
	excerpt->start = start;
	excerpt->size = MAX(size, 0);
}

static bool take_word(const struct excerpt *excerpt, uint64_t address, uint64_t *word)
{
	uint64_t at = address - excerpt->start;

	if (at >= excerpt->size || excerpt->size - at < sizeof(*word))
		return false;
	memcpy(word, excerpt->bytes + at, sizeof(*word));
	return true;
}

bool capture_word(struct capture *capture, uint64_t address, uint64_t *word)
{
	if (take_word(&capture->top, address, word) || take_word(&capture->deeper, address, word))
		return true;
	read_excerpt(capture, address, &capture->deeper);
	return take_word(&capture->deeper, address, word);
}

static int glimpse(struct capture *capture, struct glimpse *seen)
{
	int r = glimpse_take(capture->tid, seen);

	if (r == -EPERM || r == -EACCES)
		r = ancestor_ask(capture->pid, capture->tid, seen) == 0 ? 0 : r;
	if (r == 0) {
		cleanup_close(&capture->memory_fd);
		capture->memory_fd = seen->memory_fd;
	}
	return r;
}

/* The line is "running", "-1 SP PC" outside a call, or the call, its six arguments, SP and PC. */
static bool parse_call(struct capture *capture, const char *line)
{
	uint64_t words[8] = {0};
	char *at;
	long call = strtol(line, &at, 10);
	size_t count = call < 0 ? 2 : COUNT_OF(words);

	capture->was_running = at == line;
	capture->call = capture->was_running ? -1 : call;
	if (capture->was_running)
		return false;
	for (size_t i = 0; i < count; i++)
		words[i] = strtoull(at, &at, 16);
	capture->argument = words[1];
	capture->registers = (struct registers){.sp = words[count - 2], .pc = words[count - 1]};
	return true;
}

static const char *explain(int error)
{
	if (error == -EPERM || error == -EACCES)
		return "flowfs may not read this process: that takes the right to ptrace it (see kernel.yama.ptrace_scope)";
	return error == -ENOENT || error == -ESRCH
		       ? "the thread has ended"
		       : "the kernel does not show this thread's registers";
}

static const char *check_stack(const struct capture *capture)
{
	const struct region *region = capture_region(capture, capture->registers.sp);

	if (!region)
		return "the thread has no stack: it is exiting, or one of the kernel's";
	return is_of_file(region) ? "the thread's stack lies in a file, which may hang too" : NULL;
}

const char *capture_thread(struct capture *capture)
{
	struct glimpse before, after;

	capture->call = capture->memory_fd = -1;
	capture->was_running = false;
	capture->top.size = capture->deeper.size = 0;
	if (!proc_has_code(capture->tid))
		return "the process is in execve() or exiting";

	int r = glimpse(capture, &before);
	if (r == 0 && !capture_regions(capture))
		r = -ESRCH;
	for (int i = 0; r == 0 && i < ATTEMPTS; i++, before = after) {
		if (parse_call(capture, before.call))
			read_excerpt(capture, capture->registers.sp, &capture->top);
		else if (sample_running(capture->tid, &capture->registers, &capture->top))
			return check_stack(capture);
		r = glimpse(capture, &after);
		if (r == 0 && !capture->was_running && strcmp(before.call, after.call) == 0)
			return check_stack(capture);
	}
	if (r < 0)
		return explain(r);
	return "the thread was running, and could not be sampled (see kernel.perf_event_paranoid)";
}

void capture_release(struct capture *capture)
{
	cleanup_close(&capture->memory_fd);
	free(capture->maps);
	free(capture->regions);
	capture->maps = NULL;
	capture->regions = NULL;
	capture->region_count = 0;
}
