/* Sizes and patterns of reads and writes, from their pieces in order. A split transfer is joined.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SMALL_TRANSFER (1 << 20)
#define ALIGNMENT 4096

struct pattern {
	uint64_t transfers;
	uint64_t sequential; /* starts where its thread's or its handle's last one ended, or is the
				first */
	uint64_t strided;    /* skips forward as far as the last skip did */
	uint64_t random;
	uint64_t small;
	uint64_t whole_files; /* of the small: they took a file from its start in a few steps */
	uint64_t misaligned;
	uint64_t small_ns; /* in the store, without stalls */
	uint64_t misaligned_ns;
	uint64_t random_ns;
	uint64_t sizes[64]; /* up to each power of two */
};

/* Its keys in records and reports, but for the sizes. */
#define PATTERN_COUNTS(X)                                                                          \
	X(transfers)                                                                               \
	X(sequential)                                                                              \
	X(strided)                                                                                 \
	X(random) X(small) X(whole_files) X(misaligned) X(small_ns) X(misaligned_ns) X(random_ns)

void pattern_merge(struct pattern *into, const struct pattern *from);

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

/* A read or write. FILE tells its open file from all others. */
struct transfer {
	uint64_t file;
	bool writes;
	int32_t tid;
	int64_t offset; /* negative if it has none */
	int64_t size;
	int64_t moved;
	int64_t io_ns;
	bool whole;
	bool mapped;
};

/* False if it has no part in any pattern. */
bool piece_of_transfer(struct access_piece *piece, const struct transfer *transfer);

struct follower;

struct follower *follower_new(void);
void follower_free(struct follower *follower);
void follower_take(struct follower *follower, const struct access_piece *piece);

/* Counts the transfers that might yet have gone on, and forgets all streams. */
void follower_finish(struct follower *follower);

/* Those of reads and of writes so far, which the caller may change. */
struct pattern *follower_patterns(struct follower *follower);
