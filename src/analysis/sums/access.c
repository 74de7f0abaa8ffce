#include "analysis/sums/access.h"

#include "analysis/sums/habits.h"
#include "analysis/sums/tallies.h"
#include "base/hash.h"
#include "base/util.h"

/* More flows than a mount serves while a record waits in its worker's buffer. */
#define MOST_HELD (1 << 17)
#define BLOCK 256 /* of them: an empty one is passed in one step */
#define MOST_TIMED (1 << 16)

/* Direct-mapped. A stream that loses its slot only starts anew. */
#define STREAMS (1 << 14)

#define LARGEST_PIECE ((int64_t)MIB)

/* A splice is written a pipeful at a time. */
#define PIPEFUL (64 * (int64_t)KIB)
#define SPLICERS 1024 /* direct-mapped */

#define FEW_TRANSFERS 4

struct access_piece {
	uint64_t stream; /* a hash of handle and thread, with "is a write" in bit 0; 0 if none */
	uint64_t handle; /* the same without the thread */
	int64_t offset;
	int32_t size;
	int32_t moved;
	int32_t tid;
	int32_t io_ns;
	bool whole; /* it did not pass through FUSE */
	bool mapped;
	bool unplaced; /* it has no offset */
};

struct stream {
	uint64_t key;
	int64_t transfer; /* the size so far of its latest transfer */
	int64_t last_piece;
	int64_t end;
	int64_t skip;
	uint64_t transfers;
	uint64_t small;
	uint64_t io_ns; /* of that transfer */
	bool misaligned;
	bool random;
	bool from_start; /* it began at offset 0, and has skipped nothing */
	bool spliced;    /* its latest piece was a pipeful */
	bool whole;
	bool unaligned; /* that transfer began with a piece that only an unaligned buffer explains
			 */
};

/* The transfers of all threads on one handle, in one direction. */
struct shared_stream {
	uint64_t key;
	int64_t threads;
	int64_t ends[2]; /* the latest first; a thread that was held up may have set one of them */
};

/* The shortcut's flows follow the order of calls only within a thread. */
struct timed_piece {
	int64_t ts_us;
	uint64_t number;
	struct access_piece piece;
};

/* What the kernel has read for a thread, and not yet written for it. */
struct splicer {
	int32_t tid;
	int64_t bytes;
};

struct file_access {
	struct pattern patterns[2];
	uint64_t trace;
	uint64_t low; /* the flows that are held */
	uint64_t high;
	struct access_piece held[MOST_HELD];
	uint16_t held_in_block[MOST_HELD / BLOCK];
	size_t used_count;
	uint32_t used[STREAMS];
	struct stream streams[STREAMS];
	struct shared_stream handles[STREAMS];
	struct splicer splicers[SPLICERS];
	uint64_t timed_number;
	size_t timed_count;
	bool has_threads; /* the shortcut's calls came from more than main threads */
	struct timed_piece timed[MOST_TIMED];
};

struct file_access *access_new(void)
{
	return calloc(1, sizeof(struct file_access));
}

void access_free(struct file_access *access)
{
	free(access);
}

static void end_transfer(struct file_access *access, struct stream *stream)
{
	struct pattern *pattern = &access->patterns[stream->key & 1];

	if (stream->transfer == 0)
		return;
	pattern->transfers++;
	pattern->small += stream->transfer < SMALL_TRANSFER;
	pattern->sizes[stream->transfer > 1 ? 64 - __builtin_clzll(stream->transfer - 1) : 0]++;
	pattern->small_ns += stream->transfer < SMALL_TRANSFER ? stream->io_ns : 0;
	pattern->misaligned_ns += stream->misaligned ? stream->io_ns : 0;
	pattern->random_ns += stream->random ? stream->io_ns : 0;
	stream->transfers++;
	stream->small += stream->transfer < SMALL_TRANSFER;
	stream->transfer = 0;
}

static void end_stream(struct file_access *access, struct stream *stream)
{
	end_transfer(access, stream);
	if (stream->from_start && stream->transfers <= FEW_TRANSFERS)
		access->patterns[stream->key & 1].whole_files += stream->small;
}

/* A request holds 256 pages, of which an unaligned buffer fills the first only in part. */
static bool is_unaligned_head(int64_t size)
{
	return size > LARGEST_PIECE - ALIGNMENT && size < LARGEST_PIECE;
}

static bool continues(const struct stream *stream, const struct access_piece *piece)
{
	if (stream->whole || piece->whole)
		return false;
	if (stream->last_piece <= LARGEST_PIECE - ALIGNMENT || piece->offset != stream->end ||
	    is_unaligned_head(piece->size))
		return false;

	/* Whole pieces in a row could be one transfer or several, and neither is small. */
	return stream->unaligned || piece->size < LARGEST_PIECE;
}

/* A pool's threads take the next piece in turn, but may overtake each other before they ask. */
static bool keeps_up(const struct shared_stream *handle, const struct access_piece *piece)
{
	int64_t reach = handle->threads > 1 ? MIN(handle->threads, STREAMS) * piece->size : 0;

	return reach && (llabs(piece->offset - handle->ends[0]) <= reach ||
			 llabs(piece->offset - handle->ends[1]) <= reach);
}

static void begin_transfer(struct pattern *pattern, struct stream *stream,
			   const struct shared_stream *handle, const struct access_piece *piece)
{
	int64_t skip = stream->last_piece && !piece->unplaced ? piece->offset - stream->end : 0;
	bool follows = skip == 0 || piece->offset == handle->ends[0];
	bool strided = !follows && skip > 0 && (skip == stream->skip || stream->skip == 0);

	follows |= !strided && skip > 0 && keeps_up(handle, piece);
	stream->random = !follows && !strided;
	pattern->sequential += follows;
	pattern->strided += strided;
	pattern->random += stream->random;
	if (skip != 0) {
		stream->skip = skip;
		stream->from_start = false;
	}
	stream->io_ns = 0;
	stream->misaligned = !piece->unplaced && piece->offset % ALIGNMENT != 0;
	pattern->misaligned += stream->misaligned;
	stream->unaligned = is_unaligned_head(piece->size);
}

static void note_mapped(struct file_access *access, const struct access_piece *piece)
{
	struct splicer *splicer = &access->splicers[piece->tid % SPLICERS];

	if (splicer->tid != piece->tid)
		*splicer = (struct splicer){.tid = piece->tid};
	splicer->bytes += piece->moved;
}

/* The writes of sendfile() bear no mark, but they follow its reads, in pipefuls and a rest. */
static bool is_spliced(struct file_access *access, struct stream *stream,
		       const struct access_piece *piece)
{
	if (piece->size != PIPEFUL && !(stream->spliced && piece->size < PIPEFUL))
		return false;

	struct splicer *splicer = &access->splicers[piece->tid % SPLICERS];
	bool spliced = piece->stream & 1 && !piece->whole && splicer->tid == piece->tid &&
		       splicer->bytes >= piece->size;

	if (spliced)
		splicer->bytes -= piece->size;
	stream->spliced = spliced && piece->size == PIPEFUL;
	return spliced;
}

static void follow(struct file_access *access, const struct access_piece *piece)
{
	if (piece->mapped) {
		note_mapped(access, piece);
		return;
	}

	uint32_t slot = (piece->stream >> 2) % STREAMS;
	struct stream *stream = &access->streams[slot];
	struct shared_stream *handle = &access->handles[piece->handle % STREAMS];

	if (handle->key != piece->handle)
		*handle = (struct shared_stream){.key = piece->handle};
	if (stream->key != piece->stream) {
		handle->threads++;
		if (stream->key == 0)
			access->used[access->used_count++] = slot;
		end_stream(access, stream);
		*stream = (struct stream){.key = piece->stream, .from_start = piece->offset == 0};
	}
	if (is_spliced(access, stream, piece)) {
		stream->end = piece->offset + piece->moved;
		return;
	}
	if (!continues(stream, piece)) {
		end_transfer(access, stream);
		begin_transfer(&access->patterns[piece->stream & 1], stream, handle, piece);
	}
	stream->transfer = MIN(stream->transfer + piece->size, INT64_MAX / 4);
	stream->io_ns += piece->io_ns;
	stream->last_piece = piece->size;
	stream->whole = piece->whole;
	stream->end = (piece->unplaced ? stream->end : piece->offset) + piece->moved;
	handle->ends[1] = handle->ends[0];
	handle->ends[0] = stream->end;
}

static int by_time(const void *left, const void *right)
{
	const struct timed_piece *a = left, *b = right;

	return COMPARE(a->ts_us, b->ts_us) ?: COMPARE(a->number, b->number);
}

static void follow_earliest(struct file_access *access, size_t count)
{
	qsort(access->timed, access->timed_count, sizeof(*access->timed), by_time);
	for (size_t i = 0; i < count; i++)
		follow(access, &access->timed[i].piece);
	access->timed_count -= count;
	memmove(access->timed, access->timed + count, access->timed_count * sizeof(*access->timed));
}

/* A thread's own records are in order already, so a job without threads is spared the sorting. */
static void add_by_time(struct file_access *access, const struct entry *entry,
			const struct access_piece *piece)
{
	access->has_threads |= entry->tid != entry->pid;
	if (!access->has_threads) {
		follow(access, piece);
		return;
	}
	if (access->timed_count == MOST_TIMED)
		follow_earliest(access, MOST_TIMED * 3 / 4);
	access->timed[access->timed_count++] =
		(struct timed_piece){entry->ts_us, access->timed_number++, *piece};
}

static void advance_to(struct file_access *access, uint64_t low)
{
	for (uint64_t flow = access->low; flow < MIN(low, access->high); flow++) {
		struct access_piece *piece = &access->held[flow % MOST_HELD];
		uint16_t *count = &access->held_in_block[flow % MOST_HELD / BLOCK];

		if (*count == 0) {
			flow |= BLOCK - 1;
		} else if (piece->stream) {
			follow(access, piece);
			piece->stream = 0;
			--*count;
		}
	}
	access->low = low;
}

const struct pattern *access_finish(struct file_access *access)
{
	advance_to(access, access->high);
	follow_earliest(access, access->timed_count);
	access->low = access->high = 0;
	while (access->used_count > 0) {
		struct stream *stream = &access->streams[access->used[--access->used_count]];

		end_stream(access, stream);
		*stream = (struct stream){0};
	}
	return access->patterns;
}

void access_merge(struct file_access *into, struct file_access *from)
{
	const struct pattern *part = access_finish(from);

	for (size_t i = 0; i < COUNT_OF(into->patterns); i++, part++) {
		struct pattern *pattern = &into->patterns[i];

		pattern->transfers += part->transfers;
		pattern->sequential += part->sequential;
		pattern->strided += part->strided;
		pattern->random += part->random;
		pattern->small += part->small;
		pattern->whole_files += part->whole_files;
		pattern->misaligned += part->misaligned;
		pattern->small_ns += part->small_ns;
		pattern->misaligned_ns += part->misaligned_ns;
		pattern->random_ns += part->random_ns;
		for (size_t power = 0; power < COUNT_OF(pattern->sizes); power++)
			pattern->sizes[power] += part->sizes[power];
	}
}

void access_add(struct file_access *access, const struct entry *entry)
{
	/* Such a call used the descriptor's own offset, so it is taken to follow the one before. */
	bool unplaced = entry->via == VIA_SHORTCUT && entry->offset == ENTRY_ABSENT;

	if (entry->ret <= 0 || (entry->offset < 0 && !unplaced) || entry->offset > INT64_MAX / 2)
		return;
	if (entry->trace != access->trace)
		access_finish(access);
	access->trace = entry->trace;

	uint64_t file = entry->open_flow || !entry->path
				? entry->open_flow
				: hash_bytes(0, entry->path, entry->path_length);
	uint64_t stream = hash_mix(hash_mix(0, file), (uint32_t)entry->tid) | 2;
	struct access_piece piece = {
		.stream = (stream & ~UINT64_C(1)) | (entry->op == OP_WRITE),
		.handle = hash_mix(hash_mix(entry->trace, file), entry->op),
		.offset = entry->offset,
		.size = (int32_t)MIN(MAX(entry->size, entry->ret), INT32_MAX),
		.moved = (int32_t)MIN(entry->ret, INT32_MAX),
		.tid = entry->tid,
		.io_ns = entry->io_ns < STALL_NS ? (int32_t)MAX(entry->io_ns, 0) : 0,
		.mapped = entry->mapped,
		.whole = entry->via == VIA_SHORTCUT,
		.unplaced = unplaced,
	};

	if (piece.whole) {
		add_by_time(access, entry, &piece);
		return;
	}
	if (entry->flow >= access->low + MOST_HELD)
		advance_to(access, entry->flow - MOST_HELD + 1);

	struct access_piece *place = &access->held[entry->flow % MOST_HELD];
	if (entry->flow < access->low || place->stream) {
		follow(access, &piece);
		return;
	}
	*place = piece;
	access->held_in_block[entry->flow % MOST_HELD / BLOCK]++;
	access->high = MAX(access->high, entry->flow + 1);
}

json_t *pattern_to_json(const struct pattern *pattern)
{
	json_t *sizes = json_array();

	for (size_t power = 0; power < COUNT_OF(pattern->sizes) - 1; power++)
		if (pattern->sizes[power])
			json_array_append_new(sizes, json_pack("{s:I,s:I}", "up_to",
							       (json_int_t)1 << power, "count",
							       (json_int_t)pattern->sizes[power]));
	return json_pack(
		"{s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o}", "transfers",
		amount_json(pattern->transfers), "sequential", amount_json(pattern->sequential),
		"strided", amount_json(pattern->strided), "random", amount_json(pattern->random),
		"small", amount_json(pattern->small), "whole_files",
		amount_json(pattern->whole_files), "misaligned", amount_json(pattern->misaligned),
		"small_ns", amount_json(pattern->small_ns), "misaligned_ns",
		amount_json(pattern->misaligned_ns), "random_ns", amount_json(pattern->random_ns),
		"sizes", sizes);
}
