#include "analysis/reader/input.h"

#include <string.h>
#include <zlib.h>
#include <zstd.h>

#define MAGIC_MAX 4
#define ZSTD_BLOCK_HEADER 3
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)

enum coding {
	CODING_UNDECIDED, /* at the start, and after each member or frame */
	CODING_PLAIN,
	CODING_GZIP,
	CODING_ZSTD,
};

struct input {
	int fd;
	off_t position;
	off_t end;
	enum coding coding;
	enum input_end ending;
	off_t origin;
	z_stream gzip;
	ZSTD_DCtx *zstd;

	/* Read, but not yet decoded. */
	unsigned char *next;
	size_t available;
	unsigned char stored[64 * KIB];
};

struct input *input_new(int fd, off_t start, off_t end)
{
	struct input *input = calloc(1, sizeof(*input));

	if (input) {
		input->fd = fd;
		input->position = start;
		input->end = end;
		input->next = input->stored;
	}
	return input;
}

void input_free(struct input *input)
{
	if (!input)
		return;
	if (input->gzip.state)
		inflateEnd(&input->gzip);
	ZSTD_freeDCtx(input->zstd);
	free(input);
}

static ssize_t read_stored(struct input *input, void *buffer, size_t size)
{
	size = MIN((off_t)size, input->end - input->position);

	ssize_t length =
		or_errno(TEMP_FAILURE_RETRY(pread(input->fd, buffer, size, input->position)));
	if (length > 0)
		input->position += length;
	return length;
}

static int refill(struct input *input)
{
	if (input->available >= MAGIC_MAX)
		return 0;
	input->next = memmove(input->stored, input->next, input->available);

	ssize_t length = read_stored(input, input->stored + input->available,
				     sizeof(input->stored) - input->available);
	if (length < 0)
		return length;
	input->available += length;
	return 0;
}

static void consume(struct input *input, size_t length)
{
	input->next += length;
	input->available -= length;
}

/* A skippable frame counts too: pzstd starts with one. */
static bool is_zstd(const unsigned char *magic)
{
	return memcmp(magic, "\x28\xb5\x2f\xfd", 4) == 0 ||
	       ((magic[0] & 0xf0) == 0x50 && memcmp(magic + 1, "\x2a\x4d\x18", 3) == 0);
}

static int decide_coding(struct input *input)
{
	if (input->available >= 2 && memcmp(input->next, "\x1f\x8b", 2) == 0) {
		int r = input->gzip.state ? inflateReset(&input->gzip)
					  : inflateInit2(&input->gzip, GZIP_WINDOW_BITS);

		input->coding = CODING_GZIP;
		return r == Z_OK ? 0 : -ENOMEM;
	}
	if (input->available >= MAGIC_MAX && is_zstd(input->next)) {
		input->coding = CODING_ZSTD;
		if (!input->zstd)
			input->zstd = ZSTD_createDCtx();
		return input->zstd ? 0 : -ENOMEM;
	}
	input->coding = CODING_PLAIN;
	return 0;
}

static ssize_t read_plain(struct input *input, char *buffer, size_t size)
{
	if (!input->available)
		return read_stored(input, buffer, size);
	size = MIN(size, input->available);
	memcpy(buffer, input->next, size);
	consume(input, size);
	return size;
}

static size_t step_gzip(struct input *input, char *buffer, size_t size)
{
	z_stream *stream = &input->gzip;

	stream->next_in = input->next;
	stream->avail_in = input->available;
	stream->next_out = (unsigned char *)buffer;
	stream->avail_out = size;

	int r = inflate(stream, Z_SYNC_FLUSH);
	consume(input, input->available - stream->avail_in);
	if (r == Z_STREAM_END)
		input->coding = CODING_UNDECIDED;
	else if (r != Z_OK)
		input->ending = r == Z_BUF_ERROR ? INPUT_CUT : INPUT_CORRUPT;
	return size - stream->avail_out;
}

/*
 * A call that fails does not say what it had stored by then. So that no good block is lost with a
 * bad one, the decoder is first drained, and then given one block at most.
 */
static size_t step_zstd(struct input *input, char *buffer, size_t size)
{
	ZSTD_inBuffer from = {input->next, 0, 0};
	ZSTD_outBuffer to = {buffer, size, 0};

	size_t wanted = ZSTD_decompressStream(input->zstd, &to, &from);
	if (!to.pos && wanted && !ZSTD_isError(wanted)) {
		if (!input->available) {
			input->ending = INPUT_CUT;
			return 0;
		}
		/* What it asks for includes the header of the block after. */
		from.size = MIN(input->available,
				wanted > ZSTD_BLOCK_HEADER ? wanted - ZSTD_BLOCK_HEADER : wanted);
		wanted = ZSTD_decompressStream(input->zstd, &to, &from);
		consume(input, from.pos);
	}
	if (ZSTD_isError(wanted))
		input->ending = INPUT_CORRUPT;
	else if (wanted == 0)
		input->coding = CODING_UNDECIDED;
	return to.pos;
}

ssize_t input_read(struct input *input, char *buffer, size_t size)
{
	size_t length = 0;

	input->origin = -1;
	while (!length && input->ending == INPUT_WHOLE) {
		if (input->coding == CODING_PLAIN || input->coding == CODING_UNDECIDED)
			input->origin = input_position(input);
		if (input->coding == CODING_PLAIN)
			return read_plain(input, buffer, size);

		int r = refill(input);
		if (r == 0 && input->coding == CODING_UNDECIDED)
			r = decide_coding(input);
		if (r < 0)
			return r;

		if (input->coding == CODING_GZIP)
			length = step_gzip(input, buffer, size);
		else if (input->coding == CODING_ZSTD)
			length = step_zstd(input, buffer, size);
	}
	return length;
}

struct origin input_origin(const struct input *input)
{
	return (struct origin){input->origin, input->coding == CODING_PLAIN};
}

enum input_end input_ending(const struct input *input)
{
	return input->ending;
}

off_t input_position(const struct input *input)
{
	return input->position - (off_t)input->available;
}
