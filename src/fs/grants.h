/* The locks that one owner was told it holds on one file. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SPAN_END (UINT64_C(1) << 63)
#define WHOLE_FILE ((struct byte_range){0, SPAN_END})

struct byte_range {
	uint64_t start;
	uint64_t end; /* the first byte after it */
};

struct grant {
	struct byte_range span;
	short type; /* F_RDLCK or F_WRLCK; F_UNLCK for what lies between grants */
	int64_t at_ns;
	uint64_t open_flow; /* of the handle that it was asked through */
};

struct grants {
	struct grant *list; /* in order, and without overlap */
	size_t count;
	size_t room;
};

/* Makes room for so many changes, each of which may cut into a grant at both of its ends. */
bool grants_reserve(struct grants *grants, size_t changes);

/* Replaces whatever is in the grant's span. Needs room, unless it only removes whole grants. */
void grants_set(struct grants *grants, const struct grant *grant);

/* The grant or the gap with which SPAN begins, cut to fit it. */
struct grant grants_first(const struct grants *grants, struct byte_range span);

bool grants_any_through(const struct grants *grants, uint64_t open_flow);
