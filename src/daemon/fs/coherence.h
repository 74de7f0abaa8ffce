/*
 * Keeps the kernel's pages and sizes in step with the store's other clients, at each lock.
 *
 * A mount has a page cache of its own, while its locks are the store's. So dirty pages are written
 * back before a lock is given up, and pages are dropped before one is granted. A lock on one file
 * often guards another, so this goes for all files of the mount that may be mapped, except
 * programs and libraries. A file costs nothing more until one of its pages is touched again.
 */
#pragma once

#include "daemon/fs/fs_request.h"

/* For a regular file that has just been opened. Needs the node table's lock. */
void coherence_note_open(struct fs *fs, const struct handle *handle);

/* The kernel is about to get pages of the file. Takes the node table's lock the first time. */
void coherence_note_fill(struct fs *fs, struct contents *contents);

/* Before a lock is given up or weakened. -EIO if what a mapping stored is not all on the store. */
int coherence_publish(struct fs_request *req);

/* After the store has granted a lock, and before its owner hears of that. */
int coherence_refresh(struct fs_request *req);

/*
 * A mapped file commonly starts with a header that is stored last and read without a lock, as
 * SQLite's index is. So before its first page is written back, the others are.
 */
void coherence_order_writeback(struct fs_request *req);
