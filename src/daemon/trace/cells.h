/*
 * The requests and spans of one stretch of time, added up by all that a sum record tells apart.
 * Where that is too much, the least busy lose part of their label, and so fall together.
 */
#pragma once

#include "base/intern.h"
#include "flowfs/record.h"

#define CELL_SPAN OP_COUNT /* in place of an operation */
#define CELL_KEY_MAX                                                                               \
	(sizeof(struct cell_head) + 2 * (size_t)RECORD_PATH_MAX + SPAN_VALUES_BYTES + 512)

enum cell_trait {
	CELL_SHORTCUT = 1 << 0,
	CELL_WRITEBACK = 1 << 1,
	CELL_MAPPED = 1 << 2,
	CELL_WAITS = 1 << 3,
	CELL_INJECTED = 1 << 4,
	CELL_OVERFLOW = 1 << 5,  /* the buffer was full */
	CELL_DIRECTORY = 1 << 6, /* its path is that of a directory above its files */
	CELL_FOLDED = 1 << 7,    /* it has lost some other part of its label */
	CELL_READS = 1 << 8,     /* these four are a library's */
	CELL_WRITES = 1 << 9,
	CELL_COLLECTIVE = 1 << 10,
	CELL_INDEPENDENT = 1 << 11,
};

enum cell_text {
	TEXT_PATH,
	TEXT_NEW_PATH,
	TEXT_NAME,
	TEXT_COMP,
	TEXT_DATASET,
	TEXT_RANKS,
	TEXT_COUNT,
};

/* It has no padding, since it is compared as bytes. */
struct cell_head {
	int32_t pid;
	int32_t rank;
	int32_t error; /* a negative errno, or 0 */
	uint32_t flags;
	uint16_t op;
	uint16_t traits;
	uint16_t lengths[TEXT_COUNT];
	char comm[16];
};

/* A cell's key is the head, and then the texts without terminators. */
struct cell_label {
	struct cell_head head;
	const char *texts[TEXT_COUNT];
};

struct cell {
	uint64_t count;
	uint64_t errors;
	uint64_t bytes;
	int64_t dur_ns;
	int64_t io_ns;
	int64_t cpu_ns;
	int64_t max_ns;
	uint64_t log_sum; /* of histogram_bucket(), for the typical time in the store */
	int64_t first_ns;
	int64_t last_ns;
	int64_t sequence; /* the highest, of a collective */
	struct record_inner inner;
};

/* KEY has room for CELL_KEY_MAX bytes. Returns its length. */
size_t cell_pack(char *key, const struct cell_label *label);

/* The result points into KEY. */
struct cell_label cell_unpack(const char *key);

void cell_merge(struct cell *into, const struct cell *from);
void inner_merge(struct record_inner *into, const struct record_inner *from);

/* Puts the directory in place of the file. */
void cell_label_fold_file(struct cell_label *label);

/* TABLE is of struct cell. False without memory. */
bool cells_add(struct intern *table, const struct cell_label *label, const struct cell *cell);

/* Folds TABLE in place until it has about MOST cells, and 8 more for each rank. */
void cells_fold(struct intern *table, size_t most);

/* Fills the empty table FOLDED likewise. False if TABLE needs no folding, or without memory. */
bool cells_fold_copy(const struct intern *table, size_t most, struct intern *folded);
