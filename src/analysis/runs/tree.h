/* The traces in some trees, sorted into groups of files that can each be read on their own. */
#pragma once

#include <jansson.h>

#include "base/intern.h"

struct tree_file {
	char *name;
	char *path; /* to open it by, which for a pipe is that of a copy */
	uint64_t size;
	bool was_given; /* by its own name, so it is meant to be a trace */
	bool is_trace;
	struct tree_file *first; /* of its group, which holds all of one run or of several */
	struct tree_file *next;
};

struct tree {
	struct intern files; /* of struct tree_file, whether they are traces or not */
	struct intern streams;
	json_t *skipped;    /* what gives no row: objects with "file" and "reason" */
	bool lacks_operand; /* one of the names could not be opened */
};

/* Fails only without memory. TREE is to be freed even then. */
int tree_find(struct tree *tree, char *const *names, size_t count);
void tree_free(struct tree *tree);

int tree_skip(struct tree *tree, const char *name, const char *reason);

/* walk.c: fills the files of a new TREE, without reading them. */
int tree_walk(struct tree *tree, char *const *names, size_t count);
