/* Text that is built up, compared, or made safe to show. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "base/util.h"

static inline bool text_equals(const char *text, size_t length, const char *word)
{
	return strlen(word) == length && memcmp(text, word, length) == 0;
}

/* Appends to the string in BUFFER, and cuts what does not fit. */
void text_append(char *buffer, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);

/* Points each of TEXTS that is not null at a copy. Returns their one block to be freed, or null. */
char *text_copy_all(const char **const texts[], size_t count);

/* The length of the valid UTF-8 character that starts TEXT, or 0 if there is none. */
size_t text_utf8_length(const char *text, size_t available);

/*
 * Copies TEXT so that it is one harmless line of valid UTF-8 on a terminal: control characters,
 * bidirectional overrides and stray bytes become \xNN. Cuts what does not fit. Returns BUFFER.
 */
char *text_printable(char *buffer, size_t size, const char *text);

/* The symbolic name of a positive errno, such as "ENOENT", or NULL; and the reverse, or 0. */
const char *text_errno_name(int number);
int text_errno_number(const char *name);

/* Moves *TEXT past leading white space, and returns its length without that at either end. */
size_t text_trim(const char **text, size_t length);

/* Whether PATH, which may be null, fits GLOB. One without a slash is tried on the last name too. */
bool text_path_matches(const char *glob, const char *path);
