#include "library/calls/files.h"

#include <dirent.h>
#include <sys/auxv.h>

#include "base/hash.h"
#include "base/util.h"
#include "library/system.h"

/* A library in other people's programs has nowhere else to keep these. */
struct open_file *_Atomic file_blocks[FILE_BLOCKS];
static _Atomic unsigned end_fd; /* past the highest that has had a path */
static _Atomic uint32_t sharings;
static _Atomic uint64_t opens;
static _Thread_local pid_t lender; /* the process that has called vfork() */

void files_note_vfork(void)
{
	if (!files_are_borrowed())
		lender = (pid_t)SYSTEM(getpid);
	files_note_sharing();
}

bool files_are_borrowed(void)
{
	if (lender && lender == SYSTEM(getpid))
		lender = 0;
	return lender != 0;
}

void files_note_sharing(void)
{
	sharings++;
}

bool file_keeps_position(const struct open_file *file)
{
	return file->position != POSITION_ASKED && file->sharings == sharings && !file->appends;
}

static struct open_file *place_of(int fd)
{
	if ((unsigned)fd / FILES_PER_BLOCK >= FILE_BLOCKS || files_are_borrowed())
		return NULL;

	struct open_file *_Atomic *slot = &file_blocks[fd / FILES_PER_BLOCK];
	struct open_file *block = *slot, *none = NULL;
	if (!block) {
		block = system_map_private(NULL, FILES_PER_BLOCK * sizeof(*block));
		if (block && !atomic_compare_exchange_strong(slot, &none, block))
			SYSTEM(munmap, block, FILES_PER_BLOCK * sizeof(*block));
		block = *slot;
	}
	for (unsigned end = end_fd;
	     end <= (unsigned)fd && !atomic_compare_exchange_weak(&end_fd, &end, fd + 1);)
		continue;
	return block ? &block[fd % FILES_PER_BLOCK] : NULL;
}

/* The path is HEAD and then TAIL, which may lie in the file's own. */
static void set_path(struct open_file *file, struct path head, struct path tail)
{
	size_t length = head.length + tail.length;
	bool is_long = length > sizeof(file->short_path);

	if (is_long && !file->long_path)
		file->long_path = system_map_private(NULL, CALL_PATH_MAX);

	char *text = is_long ? file->long_path : file->short_path;
	if (!text || length >= CALL_PATH_MAX)
		return;
	if (tail.text)
		memmove(text + head.length, tail.text, tail.length);
	memmove(text, head.text, head.length);
	file->traced = paths_is_traced((struct path){text, length});
	file->length = (uint16_t)length;
}

struct open_file *files_add(int fd, struct path path)
{
	struct open_file *file = place_of(fd);
	if (!file)
		return NULL;

	memset(file, 0, offsetof(struct open_file, long_path));
	file->sharings = sharings;
	file->opened_ns = system_now_ns();

	/* A forked child goes on with the same count, but not at the same time. */
	file->token = hash_mix(hash_mix((uintptr_t)&opens, ++opens), (uint64_t)file->opened_ns) | 1;
	if (path.length)
		set_path(file, path, (struct path){0});
	return file->length ? file : NULL;
}

struct open_file *files_adopt(int fd)
{
	char path[CALL_PATH_MAX];
	bool deleted = false;
	size_t length = paths_of_descriptor(fd, path, &deleted);
	struct open_file *file =
		length || files_find(fd) ? files_add(fd, (struct path){path, length}) : NULL;

	if (!file || !file->traced)
		return file;
	file->deleted = deleted;
	file->appends = SYSTEM(fcntl, fd, F_GETFL) & O_APPEND;
	file->sharings--;
	return file;
}

void files_each_descriptor(void (*visit)(int fd))
{
	long list = SYSTEM(openat, AT_FDCWD, "/proc/self/fd", O_DIRECTORY | O_CLOEXEC), size;
	_Alignas(struct dirent64) char entries[1024];

	while (list >= 0 && (size = SYSTEM(getdents64, list, entries, sizeof(entries))) > 0) {
		for (char *at = entries; at < entries + size;
		     at += ((struct dirent64 *)at)->d_reclen) {
			const char *name = ((struct dirent64 *)at)->d_name;
			int fd = (int)span_parse_number(name, &name);

			if (!*name && fd != list)
				visit(fd);
		}
	}
	if (list >= 0)
		SYSTEM(close, list);
}

void files_forget(unsigned first, unsigned last)
{
	for (unsigned fd = first; fd <= last && fd < end_fd; fd++) {
		struct open_file *file = files_find((int)fd);

		if (file && !files_are_borrowed())
			file->length = 0;
	}
}

void files_duplicate(int from, int to)
{
	struct open_file *original = files_find(from);

	if (to < 0 || to == from)
		return;
	files_forget(to, to);

	struct open_file *copy = original ? files_add(to, file_path(original)) : NULL;
	if (!copy)
		return;
	original->sharings = sharings - 1;
	memcpy(copy, original, offsetof(struct open_file, long_path));
}

static void move(struct open_file *file, struct path from, struct path to)
{
	struct path path = file_path(file);

	if (to.text)
		set_path(file, to,
			 (struct path){path.text + from.length, path.length - from.length});
	else
		file->deleted = true;
}

void files_follow_rename(struct path from, struct path to, bool exchanged)
{
	for (unsigned fd = 0; fd < end_fd; fd++) {
		struct open_file *file = files_find((int)fd);

		if (!file || file->deleted)
			continue;
		if (paths_is_within(file_path(file), from))
			move(file, from, to);
		else if (to.text && paths_is_within(file_path(file), to))
			move(file, to, exchanged ? from : (struct path){0});
	}
}

struct open_file *files_borrow(int fd)
{
	static _Thread_local struct open_file file;
	char path[CALL_PATH_MAX];

	file = (struct open_file){.position = POSITION_ASKED, .long_path = file.long_path};
	set_path(&file, (struct path){path, paths_of_descriptor(fd, path, &file.deleted)},
		 (struct path){0});
	file.appends = file.traced && SYSTEM(fcntl, fd, F_GETFL) & O_APPEND;
	return file.traced ? &file : NULL;
}
