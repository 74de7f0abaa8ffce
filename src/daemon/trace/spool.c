#include "daemon/trace/spool.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/thread.h"
#include "base/units.h"

#define SMALL_CHUNK (4 * KIB)
#define LARGE_CHUNK (16 * KIB)
#define WAKE_BYTES (256 * KIB) /* fewer are not worth a wake-up */
#define KEPT_CHUNKS 64         /* stay in memory while idle */
#define COLLECT_AFTER_NS (100 * NS_PER_MS)
#define COMPLAIN_EVERY_NS (10 * NS_PER_S)
#define NEVER INT64_MAX

struct spool {
	atomic_uint references;
	struct log *log;
	struct sums *sums;
	char *memory;
	size_t chunk_size;
	size_t chunks;
	size_t reserve; /* chunks for urgent feeds only */
	size_t wake_at; /* queued chunks */

	pthread_mutex_t lock; /* guards what follows */
	pthread_cond_t work;
	pthread_cond_t room;
	/* Used chunks are taken first, so only the TOUCHED ones from BASE on cost memory. */
	struct chunk *used_before;
	size_t base;
	size_t touched;
	size_t available;
	struct chunk *first;
	struct chunk **last;
	size_t queued;
	size_t due;            /* queued chunks to write however few they are */
	bool collecting;       /* the writer's last task was to collect */
	int64_t collect_at_ns; /* NEVER while nothing is buffered */
	int64_t complain_at_ns;
	bool stuck;
	bool closed;
	struct record_totals totals;
	uint64_t told_ops; /* drops that the writer knows of */
	uint64_t told_others;
};

struct spool *spool_new(uint64_t size, struct log *log, const struct encoder *encoder)
{
	struct spool *spool = calloc(1, sizeof(*spool));
	if (!spool)
		return NULL;

	spool->chunk_size = size >= 4096 * LARGE_CHUNK ? LARGE_CHUNK : SMALL_CHUNK;
	spool->chunks = MAX(size / spool->chunk_size, 4);
	spool->memory = mmap(NULL, spool->chunks * spool->chunk_size, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	spool->sums = spool->memory == MAP_FAILED ? NULL : sums_new(encoder);
	if (!spool->sums) {
		if (spool->memory != MAP_FAILED)
			munmap(spool->memory, spool->chunks * spool->chunk_size);
		free(spool);
		return NULL;
	}
	spool->references = 1;
	spool->log = log;
	spool->available = spool->chunks;
	spool->reserve = MAX(spool->chunks / 16, 2);
	spool->wake_at = MIN(spool->chunks / 4, WAKE_BYTES / spool->chunk_size);
	spool->last = &spool->first;
	spool->collect_at_ns = NEVER;
	pthread_mutex_init(&spool->lock, NULL);
	pthread_cond_init(&spool->work, NULL);
	pthread_cond_init(&spool->room, NULL);
	return spool;
}

struct spool *spool_ref(struct spool *spool)
{
	spool->references++;
	return spool;
}

void spool_unref(struct spool *spool)
{
	if (!spool || --spool->references > 0)
		return;
	munmap(spool->memory, spool->chunks * spool->chunk_size);
	sums_free(spool->sums);
	pthread_cond_destroy(&spool->work);
	pthread_cond_destroy(&spool->room);
	pthread_mutex_destroy(&spool->lock);
	free(spool);
}

static void collect_by(struct spool *spool, int64_t time_ns)
{
	if (time_ns >= spool->collect_at_ns)
		return;
	spool->collect_at_ns = time_ns;
	pthread_cond_signal(&spool->work);
}

static void collect_soon(struct spool *spool)
{
	if (spool->collect_at_ns == NEVER)
		collect_by(spool, clock_now_ns() + COLLECT_AFTER_NS);
}

static size_t chunks_for(const struct spool *spool, size_t length)
{
	return howmany(length, spool->chunk_size - sizeof(struct chunk));
}

static bool has_room(const struct spool *spool, size_t length, bool urgent)
{
	return spool->available >= chunks_for(spool, length) + (urgent ? 0 : spool->reserve);
}

static struct chunk *untouched(struct spool *spool)
{
	size_t index = (spool->base + spool->touched++) % spool->chunks;

	return (struct chunk *)(spool->memory + index * spool->chunk_size);
}

static struct chunk *borrow(struct spool *spool)
{
	struct chunk *chunk = spool->used_before;

	if (chunk)
		spool->used_before = chunk->next;
	else
		chunk = untouched(spool);
	spool->available--;
	*chunk = (struct chunk){.room = (uint32_t)(spool->chunk_size - sizeof(*chunk))};
	return chunk;
}

static void enqueue(struct spool *spool, struct chunk *chunk)
{
	if (!chunk)
		return;
	*spool->last = chunk;
	spool->last = &chunk->next;
	if (++spool->queued == spool->wake_at)
		pthread_cond_signal(&spool->work);
}

/* A line that spans chunks is queued whole, so that no other can come between its parts. */
static struct chunk *fill(struct spool *spool, const char *line, size_t length)
{
	bool spans = chunks_for(spool, length) > 1;

	while (length > 0) {
		struct chunk *chunk = borrow(spool);

		chunk->used = (uint32_t)MIN(length, chunk->room);
		chunk->room -= chunk->used;
		memcpy(chunk->lines, line, chunk->used);
		if (!spans)
			return chunk;
		line += chunk->used;
		length -= chunk->used;
		enqueue(spool, chunk);
	}
	return NULL;
}

bool spool_store(struct spool *spool, struct chunk **chunk, const char *line, size_t length,
		 bool urgent)
{
	pthread_mutex_lock(&spool->lock);
	enqueue(spool, *chunk);
	bool stored = has_room(spool, length, urgent);
	*chunk = stored ? fill(spool, line, length) : NULL;
	collect_soon(spool);
	pthread_mutex_unlock(&spool->lock);
	return stored;
}

void spool_submit(struct spool *spool, struct chunk *chunk, const struct record_totals *counts)
{
	pthread_mutex_lock(&spool->lock);
	enqueue(spool, chunk);
	spool->totals.requests += counts->requests;
	spool->totals.ops += counts->ops;
	spool->totals.timeouts += counts->timeouts;
	pthread_mutex_unlock(&spool->lock);
}

bool spool_wait_for_room(struct spool *spool, size_t length, int64_t until_ns)
{
	if (chunks_for(spool, length) + spool->reserve > spool->chunks)
		return false;

	pthread_mutex_lock(&spool->lock);
	while (!has_room(spool, length, false) && !spool->stuck && !spool->closed) {
		/* The room may be lying in idle feeds. */
		collect_by(spool, 0);
		if (!thread_wait_until(&spool->room, &spool->lock, until_ns))
			spool->stuck = !has_room(spool, length, false);
	}
	bool room = has_room(spool, length, false);
	pthread_mutex_unlock(&spool->lock);
	return room;
}

void spool_count_drops(struct spool *spool, bool is_op, uint64_t count)
{
	int64_t now_ns = clock_now_ns();

	pthread_mutex_lock(&spool->lock);
	spool->totals.dropped_ops += is_op ? count : 0;
	spool->totals.dropped_other += is_op ? 0 : count;
	uint64_t dropped = spool->totals.dropped_ops + spool->totals.dropped_other;
	bool complain = now_ns >= spool->complain_at_ns;
	if (complain)
		spool->complain_at_ns = now_ns + COMPLAIN_EVERY_NS;
	collect_soon(spool);
	pthread_mutex_unlock(&spool->lock);

	/* The writer cannot say it: it may be the one that is stuck. */
	if (complain)
		log_message(
			spool->log,
			"the trace buffer (%s) is full, so records are dropped (%" PRIu64
			" so far), and their requests only summed; use a faster trace disk or a larger --buffer-size",
			units_size(spool->chunks * spool->chunk_size).text, dropped);
}

void spool_count_losses(struct spool *spool, uint64_t count)
{
	pthread_mutex_lock(&spool->lock);
	spool->totals.dropped_other += count;
	collect_soon(spool);
	pthread_mutex_unlock(&spool->lock);
}

void spool_hurry(struct spool *spool)
{
	pthread_mutex_lock(&spool->lock);
	collect_by(spool, 0);
	pthread_mutex_unlock(&spool->lock);
}

struct sums *spool_sums(const struct spool *spool)
{
	return spool->sums;
}

void spool_note_sums(struct spool *spool)
{
	pthread_mutex_lock(&spool->lock);
	pthread_cond_signal(&spool->work);
	pthread_mutex_unlock(&spool->lock);
}

void spool_close(struct spool *spool)
{
	sums_cut(spool->sums, 0);
	pthread_mutex_lock(&spool->lock);
	spool->closed = true;
	pthread_cond_broadcast(&spool->work);
	pthread_cond_broadcast(&spool->room);
	pthread_mutex_unlock(&spool->lock);
}

/* A page that is shared with a chunk outside the range stays. */
static void release(struct spool *spool, size_t first, size_t count)
{
	size_t page = (size_t)getpagesize();
	size_t start = roundup(first * spool->chunk_size, page);
	size_t end = (first + count) * spool->chunk_size / page * page;

	if (start < end)
		madvise(spool->memory + start, end - start, MADV_DONTNEED);
}

/* Gives back the memory of a burst. Meanwhile the pool is cut down to the chunks that follow it. */
static bool shrink(struct spool *spool)
{
	size_t least = spool->reserve + KEPT_CHUNKS;

	if (spool->available < spool->chunks || spool->touched <= KEPT_CHUNKS ||
	    spool->chunks <= least)
		return false;

	size_t first = spool->base;
	size_t count = MIN(spool->touched, spool->chunks - least);
	size_t before_end = MIN(count, spool->chunks - first);
	spool->used_before = NULL;
	spool->base = (first + count) % spool->chunks;
	spool->touched = 0;
	spool->available -= count;
	pthread_mutex_unlock(&spool->lock);
	release(spool, first, before_end);
	release(spool, 0, count - before_end);
	pthread_mutex_lock(&spool->lock);
	spool->available += count;
	pthread_cond_broadcast(&spool->room);
	return true;
}

static bool has_untold_drops(const struct spool *spool)
{
	return spool->totals.dropped_ops > spool->told_ops ||
	       spool->totals.dropped_other > spool->told_others;
}

static enum spool_task await_task(struct spool *spool)
{
	if (spool->collecting) {
		spool->collecting = false;
		spool->due = spool->queued;
		if (spool->due > 0 || has_untold_drops(spool))
			return SPOOL_WRITE;
	}
	while (!spool->closed) {
		if (clock_now_ns() >= spool->collect_at_ns) {
			spool->collect_at_ns = NEVER;
			spool->collecting = true;
			return SPOOL_COLLECT;
		}
		if (clock_now_ns() >= sums_due_ns(spool->sums) && !sums_have_lines(spool->sums))
			return SPOOL_SUM;
		if (spool->due > 0 || spool->queued >= spool->wake_at ||
		    sums_have_lines(spool->sums))
			return SPOOL_WRITE;
		if (spool->collect_at_ns == NEVER && shrink(spool))
			continue;

		int64_t until_ns = MIN(spool->collect_at_ns, sums_due_ns(spool->sums));
		if (until_ns != NEVER)
			thread_wait_until(&spool->work, &spool->lock, until_ns);
		else
			pthread_cond_wait(&spool->work, &spool->lock);
	}
	return spool->first || has_untold_drops(spool) || sums_have_lines(spool->sums)
		       ? SPOOL_WRITE
		       : SPOOL_FINISH;
}

enum spool_task spool_next_task(struct spool *spool)
{
	pthread_mutex_lock(&spool->lock);
	enum spool_task task = await_task(spool);
	pthread_mutex_unlock(&spool->lock);
	return task;
}

/* Takes chunks off the queue, up to the end of a line. */
static struct chunk *dequeue(struct spool *spool, size_t enough)
{
	struct chunk *taken = spool->first;
	struct chunk *last = NULL;

	for (size_t length = 0; spool->first; spool->first = last->next) {
		if (last && length >= enough && last->lines[last->used - 1] == '\n')
			break;
		last = spool->first;
		length += last->used;
		spool->queued--;
		spool->due -= spool->due > 0;
	}
	if (last)
		last->next = NULL;
	if (!spool->first)
		spool->last = &spool->first;
	return taken;
}

size_t spool_take(struct spool *spool, char *out, size_t enough, bool with_sums)
{
	uint64_t summed = 0;
	size_t length = with_sums ? sums_take(spool->sums, out, enough, &summed) : 0;

	pthread_mutex_lock(&spool->lock);
	struct chunk *taken = length < enough ? dequeue(spool, enough - length) : NULL;
	spool->totals.summed += summed;
	pthread_mutex_unlock(&spool->lock);

	for (const struct chunk *chunk = taken; chunk; chunk = chunk->next) {
		memcpy(out + length, chunk->lines, chunk->used);
		length += chunk->used;
	}

	pthread_mutex_lock(&spool->lock);
	while (taken) {
		struct chunk *chunk = taken;

		taken = chunk->next;
		chunk->next = spool->used_before;
		spool->used_before = chunk;
		spool->available++;
	}
	spool->stuck = false;
	pthread_cond_broadcast(&spool->room);
	pthread_mutex_unlock(&spool->lock);
	return length;
}

void spool_set_stuck(struct spool *spool)
{
	pthread_mutex_lock(&spool->lock);
	spool->stuck = true;
	pthread_cond_broadcast(&spool->room);
	pthread_mutex_unlock(&spool->lock);
}

void spool_take_drops(struct spool *spool, uint64_t *ops, uint64_t *others)
{
	pthread_mutex_lock(&spool->lock);
	*ops += spool->totals.dropped_ops - spool->told_ops;
	*others += spool->totals.dropped_other - spool->told_others;
	spool->told_ops = spool->totals.dropped_ops;
	spool->told_others = spool->totals.dropped_other;
	pthread_mutex_unlock(&spool->lock);
}

struct record_totals spool_totals(struct spool *spool)
{
	pthread_mutex_lock(&spool->lock);
	struct record_totals totals = spool->totals;
	pthread_mutex_unlock(&spool->lock);
	return totals;
}
