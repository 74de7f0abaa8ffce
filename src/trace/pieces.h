/* What a writer has to remember to cut a trace into pieces that each stand alone. */
#pragma once

#include "trace/encode.h"
#include "trace/sink.h"

#define PIECES_CALLERS 2048
#define PIECES_CALLER_SIZE 512
#define PIECES_GROWTH ((size_t)PIECES_CALLERS * PIECES_CALLER_SIZE)

struct pieces;

/* FIRST is the open first piece. */
struct pieces *pieces_new(const struct trace_settings *settings, const struct sink *first);
void pieces_free(struct pieces *pieces);

/*
 * Adds the records among LINES to COUNTS, and puts before them the process records that they need
 * and that only earlier pieces have. Returns the new length, at most PIECES_GROWTH more.
 */
size_t pieces_admit(struct pieces *pieces, char *lines, size_t length,
		    struct record_totals *counts);

bool pieces_is_full(const struct pieces *pieces, const struct sink *sink);

/*
 * Ends SINK with FOOTER, makes it the next piece, and removes the oldest. This may block. After a
 * failure SINK is as it was, and is not full until it has grown by another piece's size.
 */
int pieces_advance(struct pieces *pieces, struct sink *sink, const char *footer, size_t length);
