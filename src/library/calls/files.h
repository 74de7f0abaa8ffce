/*
 * What each descriptor of the process stands for. It only labels records, so a race between the
 * program's threads can give a wrong label, and nothing worse.
 */
#pragma once

#include <stdatomic.h>

#include "library/calls/paths.h"

#define FILES_PER_BLOCK 256
#define FILE_BLOCKS 4096

enum position {
	POSITION_UNTRIED, /* nothing was moved yet, and it may be a FIFO */
	POSITION_KEPT,    /* OFFSET is right unless the process has since shared its descriptors */
	POSITION_ASKED,   /* others can move it, so only the kernel knows */
};

struct open_file {
	_Atomic uint16_t length; /* of its path; 0 if it has none */
	bool traced;
	bool deleted;
	bool appends;
	bool is_path; /* opened with O_PATH */
	bool is_directory;
	uint8_t position;
	uint32_t sharings; /* the count when it was opened */
	uint64_t token;
	int64_t opened_ns;
	_Atomic int64_t offset; /* or, of a directory stream, the address of its latest entry */
	char *long_path;
	char short_path[200];
};

extern __attribute__((visibility("hidden"))) struct open_file *_Atomic file_blocks[FILE_BLOCKS];

/* Null unless the descriptor has a path. */
static inline struct open_file *files_find(int fd)
{
	struct open_file *block = (unsigned)fd / FILES_PER_BLOCK < FILE_BLOCKS
					  ? file_blocks[fd / FILES_PER_BLOCK]
					  : NULL;

	return block && block[fd % FILES_PER_BLOCK].length ? &block[fd % FILES_PER_BLOCK] : NULL;
}

static inline struct path file_path(const struct open_file *file)
{
	size_t length = file->length;

	return (struct path){length > sizeof(file->short_path) ? file->long_path : file->short_path,
			     length};
}

/* Null if there is no room for it, or in the child of a vfork(). */
struct open_file *files_add(int fd, struct path path);

/* For one that came from another process, or past the wrappers. */
struct open_file *files_adopt(int fd);
void files_each_descriptor(void (*visit)(int fd));

void files_duplicate(int from, int to);
void files_forget(unsigned first, unsigned last);

/* TO has no text if FROM was removed. */
void files_follow_rename(struct path from, struct path to, bool exchanged);

/* Another process may have all the descriptors from now on. */
void files_note_sharing(void);
bool file_keeps_position(const struct open_file *file);

/* The child of a vfork() runs in its parent's memory, and must leave the table as it is. */
void files_note_vfork(void);
bool files_are_borrowed(void);

/* For such a child: the traced file that FD stands for until the next call, or null. */
struct open_file *files_borrow(int fd);
