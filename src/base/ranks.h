/* Sets of ranks as a trace spells them: "0-3", or "0-62:2,65" with a stride. */
#pragma once

#include "base/words.h"

/* It starts as {.rest = text}. */
struct ranks_cursor {
	const char *rest;
	int64_t next;
	int64_t last;
	int64_t stride;
};

/* The next rank in the order of the text, or -1 at its end or where it is malformed. */
int32_t ranks_next(struct ranks_cursor *cursor);

/* 0 if TEXT is empty or malformed. */
int64_t ranks_count(const char *text);
bool ranks_have(const char *text, int32_t rank);

/*
 * "rank 2", "ranks 1 and 3", "ranks 0-5, 8 and 90 more". RANKS holds COUNT of the TOTAL, and is
 * left sorted.
 */
struct words ranks_words(int32_t *ranks, size_t count, int64_t total);
