/*
 * Stores the pages that the kernel writes back: of a mapping's, only the bytes that it has changed.
 * Nobody waits for the result, so what cannot be stored is named in the log, and fails the run.
 */
#pragma once

#include "daemon/fs/fs_request.h"

long writeback_store(struct fs_request *req);

/* REQ has found that bytes which were written back to its file are lost. */
void writeback_note_loss(struct fs_request *req, const char *reason);
