/*
 * A second thread for one long input. It reads and decompresses ahead, and scans the lines that
 * need no knowledge of those before them. The first thread gets everything in the input's order:
 * those lines as rows, and the bytes between them as they are.
 */
#pragma once

#include "analysis/reader/entry.h"
#include "analysis/reader/input.h"

/* One scanned line, or any number of skimmed ones. It lasts until the next ahead_read(). */
struct row {
	struct entry *entry; /* null if skimmed */
	const char *strings; /* that the entry points to */
	const char *text;
	uint32_t length; /* of a scanned line, without its line end */
	uint32_t size;   /* of all of it */
	uint32_t lines;
	uint32_t ops; /* among skimmed lines */
};

struct ahead;

/*
 * Takes over INPUT, up to its end or ahead_stop(). With SKIMS, the rows are of what skim_line()
 * passes over. Null without memory or a thread, and INPUT is then as it was.
 */
struct ahead *ahead_start(struct input *input, bool skims);
void ahead_stop(struct ahead *ahead);

/* Takes what comes next if that is a row. A row always follows the end of a line. */
const struct row *ahead_take_row(struct ahead *ahead);

/* If it is not: as input_read() of INPUT_READ_SIZE bytes, but it stops before a row. */
ssize_t ahead_read(struct ahead *ahead, char *buffer, struct origin *origin);

/* As input_position(), of what has been taken. */
off_t ahead_position(const struct ahead *ahead);
