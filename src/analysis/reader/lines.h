/* An input as lines, in a buffer of fixed size. */
#pragma once

#include <stdbool.h>

#include "analysis/reader/input.h"
#include "analysis/reader/scan.h"
#include "base/util.h"

#define LINE_LENGTH_MAX MIB
#define LINES_READ_SIZE (128 * KIB) /* small enough to be scanned from the cache */

/* Without its line end, and followed by what scan_line() needs. */
struct line {
	const char *text;
	size_t length;
	bool is_ended;
};

/* Starts zeroed, but for INPUT. */
struct lines {
	struct input *input;
	uint64_t number; /* of the latest line */
	size_t start;
	size_t end;
	char buffer[LINE_LENGTH_MAX + LINES_READ_SIZE + SCAN_SLACK];
};

/* Returns 1, 0 at the end, -EMSGSIZE for a line that is too long, or another negative errno. */
int lines_next(struct lines *lines, struct line *line);
