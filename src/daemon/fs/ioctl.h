#pragma once

#include "daemon/fs/fs_request.h"

/*
 * Puts into the caller's memory what its ioctl's answer cannot carry, and returns the result to
 * answer with. For when the watchdog can no longer answer: until then the caller may have left.
 */
long ioctl_deliver(struct fs_request *req, long result);
