/* What a writer has to remember to cut a trace into pieces that each stand alone. */
#pragma once

#include "daemon/trace/sink.h"

struct pieces;

/* FIRST is the open first piece. */
struct pieces *pieces_new(const struct trace_settings *settings, const struct sink *first);
void pieces_free(struct pieces *pieces);

bool pieces_is_full(const struct pieces *pieces, const struct sink *sink);

/*
 * Ends SINK with FOOTER, makes it the next piece, and removes the oldest. This may block. After a
 * failure SINK is as it was, and is not full until it has grown by another piece's size.
 */
int pieces_advance(struct pieces *pieces, struct sink *sink, const char *footer, size_t length);
