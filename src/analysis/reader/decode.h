/* The general way through a line: jansson reads it, and the entry is filled from the result. */
#pragma once

#include "analysis/reader/entry.h"
#include "base/error.h"

/* Holds what the latest entry points to. Starts zeroed. */
struct decoder {
	json_t *json;
	char *exact[2]; /* path and new_path, from *_hex */
};

/*
 * Fails with -EBADMSG if the line is no record. A record of an unknown type has the type
 * ENTRY_TYPE_COUNT, and one without a time, which a request must have, has ENTRY_ABSENT.
 */
int decode_line(struct decoder *decoder, const char *line, size_t length, struct entry *entry,
		struct error *why);
void decoder_clear(struct decoder *decoder);

/* Moves the times of day in a record. */
void shift_times(json_t *record, int64_t shift_us);
