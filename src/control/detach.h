/* Taking a mount out of the directory tree, within a time limit, whatever state it is in. */
#pragma once

#include "control/mounts.h"

/*
 * UNDER_FD, if not negative, is the directory that the mount covers: it spares root a walk through
 * a filesystem that may be hung. Fails with -EBUSY (never if LAZY), or with -ETIMEDOUT, in which
 * case a LAZY attempt goes on by itself.
 */
int detach_mount(const char *point, struct mount_identity identity, int under_fd, bool lazy);

/* Removes ENTRY if its daemon is gone. -EALREADY if it still answers, -ESRCH if it went itself. */
int detach_if_dead(const struct mount_entry *entry, struct error *error);
