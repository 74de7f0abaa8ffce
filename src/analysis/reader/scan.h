/* The fast way through op, span and thread records. decode_line() reads them in the same way. */
#pragma once

#include "analysis/reader/entry.h"

#define SCAN_LINE_MAX 32768
#define SCAN_SLACK 32

/* Starts zeroed. */
struct scanner {
	char strings[SCAN_LINE_MAX + SCAN_SLACK];

	/* Operations seen before, by a hash: searching the table costs as much as a scan. */
	struct {
		uint64_t name;
		int op;
	} recent[256];
};

/*
 * False for anything but a compact one of those without escapes or nested objects. A control
 * character must follow LINE, and SCAN_SLACK bytes from there must be readable: the scanner looks
 * at whole words, and has no other test for the end. The entry's strings last until the next call.
 */
bool scan_line(struct scanner *scanner, const char *line, size_t length, struct entry *entry);

/*
 * The same, but the strings go to *STRINGS, which is moved past them. They take less than LENGTH
 * bytes, and SCAN_SLACK more may be written.
 */
bool scan_line_into(struct scanner *scanner, const char *line, size_t length, struct entry *entry,
		    char **strings);

enum skim {
	SKIM_KEEP, /* it may be, or hold, a record of another type */
	SKIM_OP,
	SKIM_OTHER, /* a span or a thread's stretch */
};

/* Tells the plentiful records by their start, without reading them. */
enum skim skim_line(const char *line, size_t length);
