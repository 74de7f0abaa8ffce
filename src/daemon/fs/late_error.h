/*
 * A write, fsync or close that fails after its deadline has nobody to tell, and the store tells an
 * error only once. So the open file keeps it: each close gives it until an fsync has. If the file
 * is released with it untold, the next to open it for writing inherits it.
 */
#pragma once

#include "daemon/fs/fs_request.h"

/* Whether REQ's RESULT has to be kept, should it turn out to be late. */
bool late_error_is_possible(const struct fs_request *req, long result);
void late_error_keep(struct fs_request *req, long result);

/* RESULT, unless it is 0 and an error is kept. For an fsync or a close. */
long late_error_tell(struct fs_request *req, long result);

/* For a handle that has just been opened, or retired. Both need the table's lock. */
void late_error_inherit(struct handle *handle, bool emptied);
void late_error_bequeath(struct handle *handle);
