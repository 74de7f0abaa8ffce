/* Reads a thread's memory, which a buggy or killed program may have left in any state. */
#pragma once

#include "library/protocol.h"

struct span_reader {
	struct span_memory *memory;
	uint64_t tail; /* the one in the memory is only a copy */
	uint64_t dropped;
	uint64_t last_flow; /* of the last span that was drained */
};

/* A copy of an entry or a frame, which makes sense. */
struct span_item {
	enum span_entry_kind kind;
	struct record_span record; /* without pid, tid and rank. Its values point into TEXT */
	int64_t deadline_ns;       /* of a frame */
	size_t length;             /* of TEXT */
	char text[SPAN_ENTRY_MAX];
};

typedef void span_visitor(struct span_item *item, void *context);

/* Visits what the queue holds, and returns how many entries were lost or made no sense. */
uint64_t span_reader_drain(struct span_reader *reader, int64_t now_ns, span_visitor *visit,
			   void *context);

/* The rest only look, so any thread may call them. */
unsigned span_reader_depth(const struct span_reader *reader);
uint64_t span_reader_innermost(const struct span_reader *reader);
bool span_reader_has_ended(const struct span_reader *reader);

/* Copies the open span at LEVEL, counted from the outermost. False if it has just ended. */
bool span_reader_frame(const struct span_reader *reader, unsigned level, int64_t now_ns,
		       struct span_item *item);
