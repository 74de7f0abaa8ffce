/* The traces that a command was given, as they really come: compressed, torn, grepped or joined. */
#pragma once

#include "reader/filter.h"

struct traces;

/* A result below 0 ends the reading, and is returned. */
typedef int entry_visitor(void *context, const struct entry *entry);

/*
 * Each of NAMES is a file, a directory of traces, or "-". A pipe is first copied to an unnamed
 * temporary file, so any set can be read again; a file that still grows is read to the same point
 * each time. Files are open only while they are read.
 */
int traces_open(struct traces **traces, char *const *names, size_t count, struct error *error);
void traces_close(struct traces *traces);

/* When the earliest trace starts. */
int64_t traces_origin_us(const struct traces *traces);

/*
 * Visits the records that pass FILTER (which may be null), file by file, in the order of their
 * lines. Shows progress if standard error is a terminal and the work is long.
 *
 * A file that is no trace, is of a newer version or has too long a line is an error. A damaged
 * line is skipped, with a warning. ERROR is left alone if it is the visitor that fails.
 */
int traces_read(struct traces *traces, const struct filter *filter, entry_visitor *visit,
		void *context, struct error *error);

/*
 * What the first reading found wrong or missing: a list of objects with "kind" and a printable
 * "text". Kinds: "damaged", "torn", "no_header", "no_footer", "duplicate".
 */
const json_t *traces_warnings(const struct traces *traces);
