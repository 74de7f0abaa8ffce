/* Where the requests went: files, the directories above them, and names that were not there. */
#pragma once

#include "analysis/sums/extents.h"
#include "analysis/sums/tallies.h"

/* The items of a table by path. */
struct file_sum {
	struct tally totals; /* a copy counts for its source and for its destination */
	struct extents read;
	uint64_t placed_bytes; /* those of its reads that have an offset */
	int64_t written_end;
	uint64_t copies_in;
	double copy_ns;
	int32_t writer; /* the first thread to write through FUSE */
	bool shared;    /* another has followed */
};

void files_free(struct intern *files);

/* Adds a request, whose totals are ONE. Returns the file of its path, or null without memory. */
struct file_sum *files_add(struct intern *files, struct intern_guesses *guesses,
			   const struct entry *entry, const struct tally *one);
int files_merge(struct intern *into, const struct intern *from);

/* Sets "files", "file_count", and the keys of bytes read again. */
int files_report(const struct intern *files, enum sort_measure measure, json_t *report);

/* The items of a table by path. Where that grows too large, the path lacks its last component. */
struct failed_lookup {
	uint64_t count;
	double dur_ns;
	uint64_t made; /* how often the name was then created, which takes such a lookup */
};

/* Takes every request that has a path. FILE_COUNT bounds the table's growth. */
int lookups_add(struct intern *lookups, const struct entry *entry, double dur_ns,
		size_t file_count);
int lookups_merge(struct intern *into, const struct intern *from, size_t file_count);

/* Sets "failed_lookups". */
int lookups_report(const struct intern *lookups, json_t *report);

/* Sets "directories" and "directory_count". */
int directories_report(const struct intern *files, const struct intern *lookups,
		       enum sort_measure measure, json_t *report);

/* How much of PATH names its directory: 1 for "/f", and 0 for "/". */
static inline size_t directory_length(const char *path, size_t length)
{
	const char *slash = length > 1 ? memrchr(path, '/', length) : NULL;

	return slash ? MAX((size_t)(slash - path), 1) : 0;
}
