#include "base/patterns.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/pages.h"
#include "base/util.h"

#define STALL_NS NS_PER_S

/* Direct-mapped. A stream that loses its slot only starts anew. */
#define STREAMS (1 << 14)

#define LARGEST_PIECE ((int64_t)MIB)

/* A splice is written a pipeful at a time. */
#define PIPEFUL (64 * (int64_t)KIB)
#define SPLICERS 1024 /* direct-mapped */

#define FEW_TRANSFERS 4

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

/* What the kernel has read for a thread, and not yet written for it. */
struct splicer {
	int32_t tid;
	int64_t bytes;
};

struct follower {
	struct pattern patterns[2];
	size_t used_count;
	uint32_t used[STREAMS];
	struct stream streams[STREAMS];
	struct shared_stream handles[STREAMS];
	struct splicer splicers[SPLICERS];
};

struct follower *follower_new(void)
{
	return pages_new(sizeof(struct follower));
}

void follower_free(struct follower *follower)
{
	pages_free(follower, sizeof(*follower));
}

struct pattern *follower_patterns(struct follower *follower)
{
	return follower->patterns;
}

void pattern_merge(struct pattern *into, const struct pattern *from)
{
#define ADD(name) into->name += from->name;
	PATTERN_COUNTS(ADD)
#undef ADD
	for (size_t power = 0; power < COUNT_OF(into->sizes); power++)
		into->sizes[power] += from->sizes[power];
}

bool piece_of_transfer(struct access_piece *piece, const struct transfer *transfer)
{
	/* Such a call used the descriptor's own offset, so it is taken to follow the one before. */
	bool unplaced = transfer->whole && transfer->offset < 0;
	uint64_t handle = hash_mix(transfer->writes, 2 * transfer->file);
	uint64_t stream = hash_mix(handle, (uint32_t)transfer->tid) | 2;

	*piece = (struct access_piece){
		.stream = (stream & ~UINT64_C(1)) | transfer->writes,
		.handle = handle,
		.offset = transfer->offset,
		.size = (int32_t)MIN(MAX(transfer->size, transfer->moved), INT32_MAX),
		.moved = (int32_t)MIN(transfer->moved, INT32_MAX),
		.tid = transfer->tid,
		.io_ns = transfer->io_ns < STALL_NS ? (int32_t)MAX(transfer->io_ns, 0) : 0,
		.mapped = transfer->mapped,
		.whole = transfer->whole,
		.unplaced = unplaced,
	};
	return transfer->moved > 0 && (transfer->offset >= 0 || unplaced) &&
	       transfer->offset <= INT64_MAX / 2;
}

static void end_transfer(struct follower *follower, struct stream *stream)
{
	struct pattern *pattern = &follower->patterns[stream->key & 1];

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

static void end_stream(struct follower *follower, struct stream *stream)
{
	end_transfer(follower, stream);
	if (stream->from_start && stream->transfers <= FEW_TRANSFERS)
		follower->patterns[stream->key & 1].whole_files += stream->small;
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

static void note_mapped(struct follower *follower, const struct access_piece *piece)
{
	struct splicer *splicer = &follower->splicers[piece->tid % SPLICERS];

	if (splicer->tid != piece->tid)
		*splicer = (struct splicer){.tid = piece->tid};
	splicer->bytes += piece->moved;
}

/* The writes of sendfile() bear no mark, but they follow its reads, in pipefuls and a rest. */
static bool is_spliced(struct follower *follower, struct stream *stream,
		       const struct access_piece *piece)
{
	if (piece->size != PIPEFUL && !(stream->spliced && piece->size < PIPEFUL))
		return false;

	struct splicer *splicer = &follower->splicers[piece->tid % SPLICERS];
	bool spliced = piece->stream & 1 && !piece->whole && splicer->tid == piece->tid &&
		       splicer->bytes >= piece->size;

	if (spliced)
		splicer->bytes -= piece->size;
	stream->spliced = spliced && piece->size == PIPEFUL;
	return spliced;
}

void follower_take(struct follower *follower, const struct access_piece *piece)
{
	if (piece->mapped) {
		note_mapped(follower, piece);
		return;
	}

	uint32_t slot = (piece->stream >> 2) % STREAMS;
	struct stream *stream = &follower->streams[slot];
	struct shared_stream *handle = &follower->handles[piece->handle % STREAMS];

	if (handle->key != piece->handle)
		*handle = (struct shared_stream){.key = piece->handle};
	if (stream->key != piece->stream) {
		handle->threads++;
		if (stream->key == 0)
			follower->used[follower->used_count++] = slot;
		end_stream(follower, stream);
		*stream = (struct stream){.key = piece->stream, .from_start = piece->offset == 0};
	}
	if (is_spliced(follower, stream, piece)) {
		stream->end = piece->offset + piece->moved;
		return;
	}
	if (!continues(stream, piece)) {
		end_transfer(follower, stream);
		begin_transfer(&follower->patterns[piece->stream & 1], stream, handle, piece);
	}
	stream->transfer = MIN(stream->transfer + piece->size, INT64_MAX / 4);
	stream->io_ns += piece->io_ns;
	stream->last_piece = piece->size;
	stream->whole = piece->whole;
	stream->end = (piece->unplaced ? stream->end : piece->offset) + piece->moved;
	handle->ends[1] = handle->ends[0];
	handle->ends[0] = stream->end;
}

void follower_finish(struct follower *follower)
{
	while (follower->used_count > 0) {
		struct stream *stream = &follower->streams[follower->used[--follower->used_count]];

		end_stream(follower, stream);
		*stream = (struct stream){0};
	}
}
