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
