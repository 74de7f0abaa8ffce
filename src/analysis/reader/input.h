/* The bytes of a file: any run of gzip members and zstd frames, and plain text after them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/util.h"

#define INPUT_READ_SIZE (128 * KIB) /* small enough to be scanned from the cache */

enum input_end {
	INPUT_WHOLE,
	INPUT_CUT,     /* inside a member or frame */
	INPUT_CORRUPT, /* what follows cannot be decompressed */
};

struct input;

/* Reads FD, which it only borrows, from offset START up to END. Null without memory. */
struct input *input_new(int fd, off_t start, off_t end);
void input_free(struct input *input);

/* Returns how many bytes it stored, 0 at the end, or a negative errno. */
ssize_t input_read(struct input *input, char *buffer, size_t size);

/* Where in the file a new input would give some bytes again. */
struct origin {
	off_t offset;  /* below 0 if nowhere */
	bool is_plain; /* so that later bytes have one too */
};

/* Of the bytes of the latest input_read(). */
struct origin input_origin(const struct input *input);

static inline struct origin origin_after(struct origin origin, size_t length)
{
	origin.offset = origin.is_plain || !length ? origin.offset + (off_t)length : -1;
	return origin;
}

enum input_end input_ending(const struct input *input);

/* How far into the file it has come. */
off_t input_position(const struct input *input);
