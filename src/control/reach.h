/*
 * What a command can be given: the mounts of its own namespace, the private ones of runs, and the
 * directories of the shortcut.
 */
#pragma once

#include "control/mounts.h"

int reach_each(void (*visit)(const struct mount_entry *entry, void *context), void *context);

/*
 * The one at a path that a user typed. Of several, it is the one of the caller's run or job, or the
 * one whose daemon is named as in /proc/PID/root/PATH. Failing all that, it is the innermost
 * directory of the shortcut that holds the path.
 */
int reach_find(const char *typed, struct mount_entry *entry, struct error *error);
