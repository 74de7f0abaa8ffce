/*
 * Finds the pages that were read again under a cached write, and so lack its bytes.
 *
 * The kernel copies such a write into its pages, unlocks them, and only then sends it. An open or a
 * new modification time can drop them in between, and a fault brings the old bytes back. That read
 * looks just like one from before the write began. So if a page was read since the write can have
 * begun, we look at it: one that still shows bytes of the store which the write changes is stale.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "daemon/fs/ranges.h"

#define RECENT_READS 16

struct fs;
struct fs_request;

/* A file's page reads, numbered as they come. Under the lock of its contents. */
struct page_reads {
	uint64_t count;
	uint64_t before_write; /* so many came before the next cached write began, */
	uint64_t before_asker; /* and so many, if this thread makes it */
	pid_t asker;
	struct page_read {
		off_t start;
		off_t end;
		pid_t worker;
		pid_t reader;
	} recent[RECENT_READS];
};

/* Needs the lock of the contents. */
void reread_note(const struct fs_request *req);

/* TID is not in the middle of a cached write to NODE. Takes the node table's lock. */
void reread_note_asker(struct fs *fs, uint64_t node, pid_t tid);

/* Before a cached write is stored. Needs the lock of the contents, and may let go of it. */
void reread_examine(struct fs_request *req);

/* After it: those of the WRITTEN bytes that may be stale. Needs the lock of the contents. */
struct range reread_conclude(struct fs_request *req, long written);

/*
 * Has the kernel drop those. Returns 1 if their old bytes may still be written back, 0 if the pages
 * turn out to be the write's own, or a negative errno.
 */
int reread_drop(struct fs_request *req, struct range part);
