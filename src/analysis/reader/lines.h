/* An input as lines, in a buffer of fixed size. */
#pragma once

#include <stdbool.h>

#include "analysis/reader/ahead.h"
#include "analysis/reader/scan.h"
#include "base/util.h"

#define LINE_LENGTH_MAX MIB

/* Without its line end, and followed by what scan_line() needs. */
struct line {
	const char *text;
	size_t length;
	bool is_ended;
};

/* Starts zeroed, but for INPUT. */
struct lines {
	struct input *input;
	struct ahead *ahead; /* once it has taken over INPUT */
	uint64_t number;     /* of the latest line */
	size_t start;
	size_t end;
	size_t fresh;         /* where the latest read began */
	struct origin origin; /* of that */
	char buffer[LINE_LENGTH_MAX + sizeof("\r") + INPUT_READ_SIZE + SCAN_SLACK];
};

/* Comes before each lines_next(), and takes its place unless it returns null. */
static inline const struct row *lines_next_row(struct lines *lines)
{
	const struct row *row =
		lines->ahead && lines->start == lines->end ? ahead_take_row(lines->ahead) : NULL;

	if (row)
		lines->number += row->lines;
	return row;
}

/* Returns 1, 0 at the end, -EMSGSIZE for a line that is too long, or another negative errno. */
int lines_next(struct lines *lines, struct line *line);

/* Where in the file a new input would begin with LINE, which is the latest. Below 0 if unknown. */
off_t lines_offset(const struct lines *lines, const struct line *line);

/* How far into the file it has come. */
off_t lines_position(const struct lines *lines);
