/* The traces that a command was given, as they really come: compressed, torn, grepped or joined. */
#pragma once

#include "analysis/reader/filter.h"

struct traces;
struct runs_found;

/* A result below 0 ends the reading, and is returned. */
typedef int entry_visitor(void *context, const struct entry *entry);

/* How the work of a visitor is shared among threads. WHOLE is the context that the caller gave. */
struct sharing {
	/* A context for some of the files, or null. WHOLE is in use meanwhile. */
	void *(*begin)(const void *whole);
	/* Called for one part at a time, in the order of the files. */
	int (*merge)(void *whole, void *part);
	void (*discard)(void *part);
};

/*
 * Each of NAMES is a file, a directory of traces, or "-". A pipe is first copied to an unnamed
 * temporary file, so any set can be read again; a file that still grows is read to the same point
 * each time. Files are open only while they are read.
 */
int traces_open(struct traces **traces, char *const *names, size_t count, struct error *error);
void traces_close(struct traces *traces);

/* Takes AHEAD_US off all of HOST's times. Comes before any reading. -ENOENT for no such host. */
int traces_correct_clock(struct traces *traces, const char *host, int64_t ahead_us);

bool traces_have_layouts(const struct traces *traces);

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

/* The same in threads, unless SHARING is null. All traces of one mount go to one context. */
int traces_read_shared(struct traces *traces, const struct filter *filter, entry_visitor *visit,
		       void *context, const struct sharing *sharing, struct error *error);

/* As traces_read() with no filter, but quick: it may leave out op, span and thread records. */
int traces_skim(struct traces *traces, entry_visitor *visit, void *context, struct error *error);

/*
 * What the first reading found wrong or missing: a list of objects with "kind" and a printable
 * "text". docs/reading-traces.md has the kinds.
 */
const json_t *traces_warnings(const struct traces *traces);

/* The runs that the set holds. Comes after any correction of clocks. Null without memory. */
const struct runs_found *traces_runs(struct traces *traces);

/*
 * Some of those as a set of its own, to be closed before SET. Its times count from ORIGIN_US, or if
 * that is 0 from its own start.
 */
int traces_open_runs(struct traces **part, struct traces *set, const size_t *numbers, size_t count,
		     int64_t origin_us, struct error *error);

static inline void traces_closep(struct traces **traces)
{
	traces_close(*traces);
}

/*
 * Sets "partial" and "partial_kinds" of REPORT, which has its "unseen_text" by now. Comes after the
 * first reading. FILTER may be null.
 */
int traces_tell_part(struct traces *traces, const struct filter *filter, json_t *report);
