/* From the names that a program gives to absolute paths, and which of those are traced. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "library/protocol.h"

#define DELETED_MARK " (deleted)"

/* It need not be terminated. */
struct path {
	const char *text;
	size_t length;
};

/* Reads the traced directories from VARIABLE. False if there are none for the daemon at SOCKET. */
bool paths_init(const char *variable, const char *socket);
bool paths_is_traced(struct path path);
bool paths_is_within(struct path path, struct path directory);

/* Whether ADDRESS may be read. A call must fail with EFAULT where it would, and not crash. */
bool paths_is_readable(const void *address);

struct path paths_working_directory(void);
void paths_follow_chdir(void);

/*
 * Writes BASE/NAME without "." and needless slashes, in at most BASE's and NAME's lengths and 2.
 * Returns its length. *PLAIN says that no link or ".." can lie in its directory.
 */
size_t paths_join(char *out, struct path base, const char *name, size_t length, bool *plain);

/* Whether PATH's directory is known to have no link in it. Makes no system call. */
bool paths_is_settled(struct path path);

/*
 * Rewrites PATH, in CALL_PATH_MAX bytes, with the true path of its directory, and returns the
 * length. It looks at the store once a second for each directory, and so may hang.
 */
size_t paths_settle(char *path, size_t length);

/* Whether PATH was lately found to be no link, and the note of that. */
bool paths_is_no_link(struct path path);
void paths_note_no_link(struct path path);

/* After a call that may have made a link, or with ONLY_UNDOES have put a directory in its place. */
void paths_forget_links(bool only_undoes);

/* The path of an open file in CALL_PATH_MAX bytes, and its length; 0 for a pipe or a socket. */
size_t paths_of_descriptor(int fd, char *path, bool *deleted);
