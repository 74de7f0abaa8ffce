/*
 * The bounded buffer of one recording. Feeds borrow chunks from a pool, fill them with lines, and
 * queue them for the writer, so they meet at the spool's lock once a chunk and not once a record.
 *
 * No lock of the feeds or the spool is held while anything can block.
 */
#pragma once

#include "base/log.h"
#include "daemon/trace/sums.h"

struct spool;

struct chunk {
	struct chunk *next;
	uint32_t used;
	uint32_t room; /* bytes still free */
	char lines[];
};

/* What a writer is to do next. */
enum spool_task {
	SPOOL_COLLECT, /* fetch the feeds' partly filled chunks */
	SPOOL_WRITE,
	SPOOL_SUM,    /* advance the sums */
	SPOOL_FINISH, /* it is closed and empty */
};

/* The spool is counted, since a stuck writer may outlive its recording. Only feeds use LOG. */
struct spool *spool_new(uint64_t size, struct log *log, const struct encoder *encoder);
struct spool *spool_ref(struct spool *spool);
void spool_unref(struct spool *spool);

/*
 * Queues *CHUNK, if there is one, and stores LINE, which did not fit in it. *CHUNK becomes the
 * chunk to fill next, or null. False if there is no room; only URGENT lines may use the last of it.
 */
bool spool_store(struct spool *spool, struct chunk **chunk, const char *line, size_t length,
		 bool urgent);

/* Queues CHUNK, which may be null, and adds a feed's counts to the totals. */
void spool_submit(struct spool *spool, struct chunk *chunk, const struct record_totals *counts);

/* Waits for the writer to make room. False if it has not by UNTIL_NS, or is known to be stuck. */
bool spool_wait_for_room(struct spool *spool, size_t length, int64_t until_ns);
void spool_count_drops(struct spool *spool, bool is_op, uint64_t count);

/* For records other than op that never got here, which is no fault of the buffer. */
void spool_count_losses(struct spool *spool, uint64_t count);

/* What finds no place in it goes there. Whoever changes when they are due says so. */
struct sums *spool_sums(const struct spool *spool);
void spool_note_sums(struct spool *spool);

/* Has the feeds collected now, rather than when their time is up. */
void spool_hurry(struct spool *spool);

/* Says that no feed will come again, and ends the sums. */
void spool_close(struct spool *spool);

/* Sleeps until there is a task. */
enum spool_task spool_next_task(struct spool *spool);

/* Moves whole lines to OUT until it has ENOUGH bytes. It may take SPOOL_OVERSHOOT more. */
#define SPOOL_OVERSHOOT ENCODE_LINE_MAX
size_t spool_take(struct spool *spool, char *out, size_t enough, bool with_sums);

/* While it is stuck, feeds drop without waiting. Taking lines ends that state. */
void spool_set_stuck(struct spool *spool);

/* Adds the drops that no call has returned before to *OPS and *OTHERS. */
void spool_take_drops(struct spool *spool, uint64_t *ops, uint64_t *others);
struct record_totals spool_totals(struct spool *spool);
