/*
 * A ring of blocks, each from one input_read(). Whichever thread has time finds a block's rows. A
 * thread that has to wait sleeps for half of the ring, since a wake-up costs as much as a read.
 */
#include "analysis/reader/ahead.h"

#include "analysis/reader/scan.h"
#include "base/thread.h"
#include "base/util.h"

#define BLOCKS 8
#define BACKLOG_MIN 2 /* blocks that keep the taker busy while the reader scans another */
#define ROWS_MAX 1536 /* in a block; any further lines are left as bytes */
#define PREFETCH_ROWS 3
#define CACHE_LINE 64

struct block {
	ssize_t length; /* as input_read() returned it */
	off_t position;
	struct origin origin;
	bool has_rows;
	size_t row_count;
	char text[INPUT_READ_SIZE + SCAN_SLACK];
	char strings[INPUT_READ_SIZE + SCAN_SLACK];
	struct row rows[ROWS_MAX];
	struct entry entries[ROWS_MAX];
};

struct ahead {
	struct input *input;
	bool skims;
	pthread_t thread;

	pthread_mutex_t lock; /* for the five below */
	pthread_cond_t changed;
	uint64_t filled, emptied; /* blocks so far */
	bool is_at_end, is_stopped;
	bool taker_waits;

	struct scanner readers_scanner;

	/* The taker's. */
	struct block *block; /* null at first */
	const char *at;
	const struct row *row, *rows_end;
	off_t position;
	struct scanner takers_scanner;

	struct block blocks[BLOCKS]; /* last, and not cleared */
};

static void add_skimmed(struct block *block, const char *line, size_t size)
{
	enum skim kind = skim_line(line, size - 1);
	struct row *row = &block->rows[block->row_count];

	if (kind == SKIM_KEEP)
		return;
	if (block->row_count && row[-1].text + row[-1].size == line)
		row--;
	else
		block->rows[block->row_count++] = (struct row){.text = line};
	row->size += size;
	row->lines++;
	row->ops += kind == SKIM_OP;
}

static void add_scanned(struct block *block, const char *line, size_t size, struct scanner *scanner,
			char **strings)
{
	struct entry *entry = &block->entries[block->row_count];
	const char *own = *strings;
	size_t length = size - 1 - (size > 1 && line[size - 2] == '\r');

	if (scan_line_into(scanner, line, length, entry, strings))
		block->rows[block->row_count++] =
			(struct row){entry, own, line, length, size, 1, 0};
}

/* What comes before the first line end, or after the last, may be only a part of a line. */
static void find_rows(struct block *block, bool skims, struct scanner *scanner)
{
	char *end = block->text + MAX(block->length, 0);
	const char *newline = memchr(block->text, '\n', end - block->text);
	char *strings = block->strings;

	memset(end, 0, SCAN_SLACK);
	block->has_rows = true;
	block->row_count = 0;
	while (newline && block->row_count < ROWS_MAX) {
		const char *line = newline + 1;

		newline = memchr(line, '\n', end - line);
		if (newline && skims)
			add_skimmed(block, line, newline + 1 - line);
		else if (newline)
			add_scanned(block, line, newline + 1 - line, scanner, &strings);
	}
}

static void *read_ahead(void *context)
{
	struct ahead *ahead = context;

	pthread_mutex_lock(&ahead->lock);
	while (!ahead->is_stopped && !ahead->is_at_end) {
		struct block *block = &ahead->blocks[ahead->filled % BLOCKS];
		uint64_t backlog = ahead->filled - ahead->emptied;
		bool has_time = backlog >= BACKLOG_MIN && !ahead->taker_waits;

		if (backlog == BLOCKS) {
			pthread_cond_wait(&ahead->changed, &ahead->lock);
			continue;
		}
		pthread_mutex_unlock(&ahead->lock);
		block->length = input_read(ahead->input, block->text, INPUT_READ_SIZE);
		block->position = input_position(ahead->input);
		block->origin = input_origin(ahead->input);
		block->has_rows = false;
		if (has_time)
			find_rows(block, ahead->skims, &ahead->readers_scanner);
		pthread_mutex_lock(&ahead->lock);

		ahead->is_at_end = block->length <= 0;
		if (++ahead->filled - ahead->emptied >= BLOCKS / 2 || ahead->is_at_end)
			pthread_cond_signal(&ahead->changed);
	}
	pthread_mutex_unlock(&ahead->lock);
	return NULL;
}

struct ahead *ahead_start(struct input *input, bool skims)
{
	struct ahead *ahead = malloc(sizeof(*ahead));
	if (!ahead)
		return NULL;

	memset(ahead, 0, offsetof(struct ahead, blocks));
	ahead->input = input;
	ahead->skims = skims;
	ahead->position = input_position(input);
	ahead->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	ahead->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	if (thread_start(&ahead->thread, "flowfs-ahead", read_ahead, ahead) == 0)
		return ahead;
	free(ahead);
	return NULL;
}

void ahead_stop(struct ahead *ahead)
{
	pthread_mutex_lock(&ahead->lock);
	ahead->is_stopped = true;
	pthread_cond_signal(&ahead->changed);
	pthread_mutex_unlock(&ahead->lock);
	pthread_join(ahead->thread, NULL);
	free(ahead);
}

static void take_block(struct ahead *ahead)
{
	pthread_mutex_lock(&ahead->lock);
	ahead->emptied += ahead->block != NULL;
	if (ahead->filled - ahead->emptied <= BLOCKS / 2)
		pthread_cond_signal(&ahead->changed);
	ahead->taker_waits = true;
	while (ahead->filled == ahead->emptied)
		pthread_cond_wait(&ahead->changed, &ahead->lock);
	ahead->taker_waits = false;

	struct block *block = &ahead->blocks[ahead->emptied % BLOCKS];
	pthread_mutex_unlock(&ahead->lock);

	if (!block->has_rows)
		find_rows(block, ahead->skims, &ahead->takers_scanner);
	ahead->block = block;
	ahead->at = block->text;
	ahead->row = block->rows;
	ahead->rows_end = block->rows + block->row_count;
	ahead->position = block->position;
}

/* They are in the other CPU's cache. */
static void prefetch(const struct row *row)
{
	__builtin_prefetch(row->strings);
	__builtin_prefetch(row->strings + CACHE_LINE);
	for (size_t i = 0; i < sizeof(*row->entry); i += CACHE_LINE)
		__builtin_prefetch((const char *)row->entry + i, 1);
}

const struct row *ahead_take_row(struct ahead *ahead)
{
	const struct row *row = ahead->row;

	if (row == ahead->rows_end || row->text != ahead->at)
		return NULL;
	if (row->entry && ahead->rows_end - row > PREFETCH_ROWS)
		prefetch(row + PREFETCH_ROWS);
	ahead->at += row->size;
	ahead->row++;
	return row;
}

ssize_t ahead_read(struct ahead *ahead, char *buffer, struct origin *origin)
{
	const struct block *block = ahead->block;

	if (!block || (block->length > 0 && ahead->at == block->text + block->length))
		take_block(ahead);
	block = ahead->block;
	if (block->length <= 0)
		return block->length;

	const char *end =
		ahead->row < ahead->rows_end ? ahead->row->text : block->text + block->length;
	ssize_t length = end - ahead->at;

	*origin = origin_after(block->origin, ahead->at - block->text);
	memcpy(buffer, ahead->at, length);
	ahead->at = end;
	return length;
}

off_t ahead_position(const struct ahead *ahead)
{
	return ahead->position;
}
