/* The mounts that a command can be given: those of its own namespace, and private ones of runs. */
#pragma once

#include "control/mounts.h"

int reach_each(void (*visit)(const struct mount_entry *entry, void *context), void *context);

/*
 * The mount at a path that a user typed. Of several, it is the one of the caller's job, or the one
 * whose daemon is named as in /proc/PID/root/PATH.
 */
int reach_find(const char *typed, struct mount_entry *entry, struct error *error);
