/* Reads a thread's memory, which a buggy or killed program may have left in any state. */
#pragma once

#include "library/protocol.h"

struct span_reader {
	struct span_memory *memory;
	uint64_t tail;           /* the one in the memory is only a copy */
	int64_t clock_offset_ns; /* what makes the thread's times ours */
	uint64_t dropped[2];
	_Atomic uint64_t ends_taken;
	uint64_t last_flow; /* of the last span that was drained */
	struct call_mark {
		uint16_t number;
		int64_t start_ns;
	} last_call;
};

/* The record has no flows but its span's, and no caller. Its paths are absolute. */
struct span_call {
	struct record_request request;
	struct record_result result;
	uint64_t token; /* of its open file, or 0 */
	uint16_t number;
	unsigned traits;
};

/* A copy of an entry or a frame, which makes sense. */
struct span_item {
	enum span_entry_kind kind;
	struct record_span record; /* without pid, tid and rank. Its values point into TEXT */
	struct span_call call;     /* in its place, for a call. Its strings too lie in TEXT */
	int64_t deadline_ns;       /* of a frame */
	size_t length;             /* of TEXT */
	char text[SPAN_ENTRY_MAX];
};

typedef void span_visitor(struct span_item *item, void *context);

/* What the thread has dropped. An entry that makes no sense counts as a span. */
struct span_losses {
	uint64_t spans;
	uint64_t calls;
};

/* Visits what the queue holds. */
struct span_losses span_reader_drain(struct span_reader *reader, int64_t now_ns,
				     span_visitor *visit, void *context);

/* A call is queued before it leaves its frame, and its thread may die or jump in between. */
bool span_reader_is_last_call(const struct span_reader *reader, const struct span_call *call);

/* The next end of a span that was lent, in our time. False if there is none. */
bool span_reader_take_end(struct span_reader *reader, struct span_end *end);

/* The rest only look, so any thread may call them. */
static inline bool span_reader_has_ends(const struct span_reader *reader)
{
	return reader->ends_taken != reader->memory->end_count;
}

/* The first frame from LEVEL on that is in use, or SPAN_FRAMES. The stack's come first. */
unsigned span_reader_next_level(const struct span_reader *reader, unsigned level);

#define FOR_EACH_LEVEL(level, reader)                                                              \
	for (unsigned(level) = 0; ((level) = span_reader_next_level(reader, level)) < SPAN_FRAMES; \
	     (level)++)

uint64_t span_reader_innermost(const struct span_reader *reader);
bool span_reader_has_ended(const struct span_reader *reader);

/* Copies the open span at LEVEL. False if it has just ended. */
bool span_reader_frame(const struct span_reader *reader, unsigned level, int64_t now_ns,
		       struct span_item *item);

/* The same for a call in progress. Its result has only its duration so far. */
bool span_reader_call(const struct span_reader *reader, unsigned level, int64_t now_ns,
		      struct span_item *item);

/* When the open span at LEVEL began, if it is a call of MPI-IO, HDF5 or PnetCDF; or else 0. */
int64_t span_reader_library_start(const struct span_reader *reader, unsigned level);

static inline bool span_reader_is_calling(const struct span_reader *reader, unsigned level)
{
	return atomic_load_explicit(&reader->memory->calls[level].number, memory_order_relaxed);
}
