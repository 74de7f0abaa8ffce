/* Operations and their categories, as traces, options and messages name them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum category {
	CATEGORY_DATA,
	CATEGORY_SYNC,
	CATEGORY_FILE,
	CATEGORY_META,
	CATEGORY_DIR,
	CATEGORY_XATTR,
	CATEGORY_LOCK,

	/* These have no operations. */
	CATEGORY_CPU,   /* adds cpu_ns to each op record */
	CATEGORY_APP,   /* span and link records */
	CATEGORY_SCHED, /* thread records */
	CATEGORY_VM,    /* fault records */
	CATEGORY_STORE, /* counter records */
	CATEGORY_COUNT,
};

#define CATEGORY_BIT(category) (1u << (category))
#define CATEGORIES_ALL (CATEGORY_BIT(CATEGORY_COUNT) - 1)
#define CATEGORIES_OF_OPS (CATEGORY_BIT(CATEGORY_CPU) - 1)
#define CATEGORIES_DEFAULT (CATEGORIES_OF_OPS | CATEGORY_BIT(CATEGORY_APP))

/* What a call that was given up on may still alter on the backing store. */
enum changes {
	CHANGES_NOTHING,
	CHANGES_FILE,
	CHANGES_TARGET,      /* the second file only */
	CHANGES_PARENT,      /* directories, and the files that the request's names refer to */
	CHANGES_BY_ARGUMENT, /* the file, if the arguments say so (O_TRUNC) */
};

/* Whether a positive result is a number of bytes, and how they count. */
enum moves {
	MOVES_NOTHING,
	MOVES_READ,
	MOVES_WRITTEN,
};

enum op {
#define OP(id, name, category, changes, moves) OP_##id,
#include "flowfs/ops.def"
#undef OP
	OP_COUNT,
};

struct op_info {
	const char *name;
	enum category category;
	enum changes changes;
	enum moves moves;
};

extern const struct op_info op_table[OP_COUNT];
extern const char *const category_names[CATEGORY_COUNT];

/* A copy reads what it writes. */
static inline bool op_reads(int op)
{
	return op == OP_READ || op == OP_COPY_FILE_RANGE;
}

static inline bool op_syncs(int op)
{
	return op == OP_FSYNC || op == OP_FSYNCDIR;
}

/* Whether a request may need the servers that hold a file's data, if only for its size. */
static inline bool op_may_wait_for_data(int op)
{
	return op >= 0 &&
	       (op_table[op].category == CATEGORY_DATA || op == OP_FSYNC || op == OP_CLOSE ||
		op == OP_RELEASE || op == OP_TRUNCATE || op == OP_STAT || op == OP_LOOKUP);
}

/* Both return -1 for a name that is not in the table. NAME need not be terminated. */
int op_from_name(const char *name, size_t length);
int category_from_name(const char *name, size_t length);

struct error;

/* Sets the bit of that operation, or of each in that category. A wrong name gets the choices. */
int ops_add_named(uint64_t *ops, const char *name, size_t length, struct error *why);

/* Appends the names of the categories that have operations, and of all operations. */
void ops_list_names(char *buffer, size_t size);
