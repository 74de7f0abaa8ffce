#include "library/calls/paths.h"

#include <sys/auxv.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/util.h"
#include "library/system.h"

#define MOST_DIRECTORIES 16
#define DIRECTORIES_BYTES (MOST_DIRECTORIES * CALL_PATH_MAX)
#define PLAIN_SLOTS 512
#define LINKED_SLOTS 32

/* Stacks and mappings lie between these. */
#define HIGH_START (UINT64_C(1) << 38)
#define HIGH_END (UINT64_C(1) << 48)

extern void *__curbrk; /* NOLINT(bugprone-reserved-identifier): the C library's */

/* A directory whose path leads through a link. KEY is 0 while it changes. */
struct linked {
	_Atomic uint64_t key;
	size_t length;
	char path[CALL_PATH_MAX];
};

/* A library in other people's programs has nowhere else to keep these. What is used most is first.
 */
static struct {
	size_t count;
	struct path directories[MOST_DIRECTORIES];
	uintptr_t program_start;
	_Atomic uint64_t changes; /* of links, by this process */
	atomic_bool has_linked;
	_Atomic size_t cwd_length;
	char cwd[CALL_PATH_MAX];
	_Atomic uint64_t plain[PLAIN_SLOTS];
	char names[DIRECTORIES_BYTES];
	struct linked linked[LINKED_SLOTS];
} known;

void paths_follow_chdir(void)
{
	long size = SYSTEM(getcwd, known.cwd, sizeof(known.cwd));

	known.cwd_length = size > 0 && known.cwd[0] == '/' ? (size_t)size - 1 : 0;
}

struct path paths_working_directory(void)
{
	return (struct path){known.cwd, known.cwd_length};
}

bool paths_init(const char *variable, const char *socket)
{
	const char *at = secure_getenv(variable);
	size_t length = strlen(socket);

	if (!at || strlen(at) >= sizeof(known.names) || strstr(at, socket) != at)
		return false;
	at = (const char *)memcpy(known.names, at, strlen(at) + 1) + length;
	while (known.count < MOST_DIRECTORIES && *at == ':') {
		length = (size_t)span_parse_number(at + 1, &at);
		if (length == 0 || strnlen(at, length) < length)
			return false;
		known.directories[known.count++] = (struct path){at, length};
		at += length;
	}
	known.program_start = getauxval(AT_PHDR);
	paths_follow_chdir();
	return known.count > 0;
}

bool paths_is_within(struct path path, struct path directory)
{
	return path.length >= directory.length &&
	       (path.length == directory.length || path.text[directory.length] == '/') &&
	       memcmp(path.text, directory.text, directory.length) == 0;
}

#define LITERAL(text) ((struct path){text, sizeof(text) - 1})

static bool is_of_the_kernel(struct path path)
{
	return paths_is_within(path, LITERAL("/proc")) || paths_is_within(path, LITERAL("/sys")) ||
	       paths_is_within(path, LITERAL("/dev"));
}

bool paths_is_traced(struct path path)
{
	for (size_t i = 0; i < known.count && path.length > 0; i++)
		if (known.directories[i].length == 1 ? !is_of_the_kernel(path)
						     : paths_is_within(path, known.directories[i]))
			return true;
	return false;
}

bool paths_is_readable(const void *address)
{
	uintptr_t at = (uintptr_t)address;
	unsigned char resident;

	if ((at >= HIGH_START && at < HIGH_END) ||
	    (at >= known.program_start && at < (uintptr_t)__curbrk))
		return true;
	return address && SYSTEM(mincore, at & -getauxval(AT_PAGESZ), 1, &resident) == 0;
}

size_t paths_join(char *out, struct path base, const char *name, size_t length, bool *plain)
{
	char *at = name[0] == '/' || base.length == 1 ? out : mempcpy(out, base.text, base.length);
	unsigned parts = 0;

	*plain = true;
	for (const char *end = name + length, *next; name < end; name = next + 1) {
		next = memchr(name, '/', (size_t)(end - name)) ?: end;
		if (next == name || (next == name + 1 && name[0] == '.'))
			continue;
		*plain = parts++ == 0 && !(next == name + 2 && name[0] == '.' && name[1] == '.');
		*at++ = '/';
		at = mempcpy(at, name, (size_t)(next - name));
	}
	if (at == out)
		*at++ = '/';
	return (size_t)(at - out);
}

/* A path that ends in ".." is a directory itself. */
static size_t directory_length(struct path path)
{
	size_t length = (size_t)((char *)memrchr(path.text, '/', path.length) - path.text);

	return path.length == length + 3 && memcmp(path.text + length, "/..", 3) == 0 ? path.length
										      : length;
}

/* It changes each second, which is how long the links that other processes make can go unnoticed.
 */
static uint64_t key_of(const char *path, size_t length)
{
	uint64_t second = (uint64_t)(system_clock_ns(CLOCK_MONOTONIC_COARSE) / NS_PER_S);

	return hash_bytes(second << 32 ^ known.changes, path, length) | 1;
}

static _Atomic uint64_t *plain_slot(uint64_t key)
{
	return &known.plain[key / 2 % PLAIN_SLOTS];
}

bool paths_is_no_link(struct path path)
{
	uint64_t key = key_of(path.text, path.length);

	return *plain_slot(key) == key;
}

void paths_note_no_link(struct path path)
{
	uint64_t key = key_of(path.text, path.length);

	*plain_slot(key) = key;
}

bool paths_is_settled(struct path path)
{
	return paths_is_no_link((struct path){path.text, directory_length(path)});
}

void paths_forget_links(bool only_undoes)
{
	if (!only_undoes || known.has_linked)
		known.changes++;
}

size_t paths_of_descriptor(int fd, char *path, bool *deleted)
{
	char link[32] = "/proc/self/fd/", *end = link + strlen(link);
	const size_t mark = strlen(DELETED_MARK);

	for (int rest = fd; rest >= 10; rest /= 10)
		end++;
	for (int rest = fd; *end != '/'; rest /= 10)
		*end-- = (char)('0' + rest % 10);

	long length = SYSTEM(readlinkat, AT_FDCWD, link, path, CALL_PATH_MAX - 1);
	if (length <= 0 || path[0] != '/')
		return 0;
	*deleted = (size_t)length > mark && memcmp(path + length - mark, DELETED_MARK, mark) == 0;
	return (size_t)length - (*deleted ? mark : 0);
}

static size_t look_at_directory(const char *path, size_t length, char *real)
{
	bool deleted;

	*(char *)mempcpy(real, path, MAX(length, 1)) = '\0';
	long fd = SYSTEM(openat, AT_FDCWD, real, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return 0;
	length = paths_of_descriptor((int)fd, real, &deleted);
	SYSTEM(close, fd);
	return length;
}

/* Returns 0 if the directory is as it is written, or cannot be found. */
static size_t find_directory(const char *path, size_t length, char *real)
{
	uint64_t key = key_of(path, length);
	struct linked *slot = &known.linked[key / 2 % LINKED_SLOTS];
	size_t found = known.has_linked && slot->key == key ? slot->length : 0;

	if (found && (memcpy(real, slot->path, found), slot->key == key))
		return found;
	found = look_at_directory(path, length, real);
	if (found == MAX(length, 1) && memcmp(real, path, found) == 0) {
		*plain_slot(key) = key;
		return 0;
	}
	if (found) {
		known.has_linked = true;
		slot->key = 0;
		memcpy(slot->path, real, slot->length = found);
		slot->key = key;
	}
	return found;
}

size_t paths_settle(char *path, size_t length)
{
	char real[CALL_PATH_MAX];
	size_t directory = directory_length((struct path){path, length});
	size_t found = find_directory(path, directory, real), rest = length - directory;

	if (!found || found + rest >= CALL_PATH_MAX)
		return length;
	found -= found == 1 && rest > 0;
	memmove(path + found, path + directory, rest);
	memcpy(path, real, found);
	return found + rest;
}
