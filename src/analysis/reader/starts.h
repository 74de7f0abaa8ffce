/* Where the traces of a joined file begin, so that reading one need not take all the others. */
#pragma once

#include <sys/types.h>

#include "base/intern.h"

/* A header at the start of a line, in plain text or at the start of a member or frame. */
struct start {
	off_t offset;
	uint32_t section;
	uint64_t lines_before;
};

/* Those of one file, in order. Any may be missing, but never the first. Starts zeroed. */
struct starts {
	struct start *list;
	size_t count;
};

/* FIRST is the file's own start. Without memory, it only makes later readings slower. */
void starts_add(struct starts *starts, off_t first, struct start start);

/* For starts_next_range(). Starts zeroed. */
struct range {
	size_t first, end; /* among the starts */
	size_t next_wanted;
};

/* Finds the next part of file NUMBER that holds some of WANTED, which are trace IDs in order. */
bool starts_next_range(const struct starts *starts, uint32_t number, const struct intern *wanted,
		       struct range *range);
