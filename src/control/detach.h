/* Taking a mount out of the directory tree, within a time limit, whatever state it is in. */
#pragma once

#include "control/mounts.h"

/*
 * UNDER_FD, if not negative, is the directory that the mount covers: it spares root a walk through
 * a filesystem that may be hung. Fails with -EBUSY (if LAZY, only under another mount), with the
 * error of its path, or with -ETIMEDOUT. In that case STUCK, unless null, gets the pid of a child
 * that waits on the path, and which goes on with a LAZY attempt.
 */
int detach_mount(const char *point, struct mount_identity identity, int under_fd, bool lazy,
		 pid_t *stuck);

/* Removes a mount that has ended but could not go then, unless another flowfs mount needs it. */
int detach_if_retired(const struct mount_entry *entry);

/* The same for all those above and below POINT, whose own mount may have been what kept them. */
void detach_retired_around(const char *point);

/* Removes ENTRY if its daemon is gone. -EALREADY if it still answers, -ESRCH if it went itself. */
int detach_if_dead(const struct mount_entry *entry, struct error *error);
