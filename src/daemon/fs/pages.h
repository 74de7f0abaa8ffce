/*
 * Keeps the kernel's pages of a file from undoing changes that go past them.
 *
 * The kernel drops the pages in the way of such a change before it asks for it, but a mapping can
 * fault them in again before the change lands, and their writeback would then put the old bytes
 * back. So a change to a file that has had pages marks its bytes as stale, has the kernel drop
 * those pages once more, and only then is answered. Writeback leaves stale bytes out. A page that
 * is read again is fresh. A write that goes through the pages can need the same: see reread.h.
 *
 * A change that was given up on marks nothing: what a mapping has stored since must win.
 */
#pragma once

#include "daemon/fs/fs_request.h"

/* Bracket the handler of a request that has had its turn. The second returns the result. */
int pages_prepare(struct fs_request *req);
long pages_reconcile(struct fs_request *req, long result);

/* For writeback: moves *AT past stale bytes, and returns where the next ones begin, or END. */
off_t pages_next_run(struct fs_request *req, off_t *at, off_t end);

/*
 * For writeback: the same for the bytes of a change that was given up on and has landed. They are
 * written even if the mapping's page has not changed, since it may have stored the same again.
 */
off_t pages_next_late_run(struct fs_request *req, off_t *at, off_t end);

/* Where a writeback has to stop, or a negative errno. */
off_t pages_writeback_end(struct fs_request *req);

/* After a truncation has landed. LATE: the kernel was told that it had failed. */
void pages_note_truncation(struct fs_request *req, bool late);

/* Before the kernel is told a file's size: it drops the pages past it, dirty or not. */
void pages_note_size(struct fs_request *req);

/* -EIO, once for each open file, if bytes stored through a mapping may have been dropped. */
int pages_check_losses(struct handle *handle);

/* From now on, the originals of pages are kept. Does nothing under a writeback cache. */
int pages_keep_originals(struct fs *fs, struct contents *contents);
