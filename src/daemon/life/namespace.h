/*
 * A mount namespace of the daemon's own, which the commands of its runs enter. An ordinary user
 * gets one inside a user namespace that maps only their own uid and gid, to themselves.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

/* Before the process has threads. Sets *OF_USER if it needed a user namespace. */
int namespace_create(bool *of_user, struct error *error);

/* Whether that would succeed. */
int namespace_probe(struct error *error);

/* For a process with one thread, which finds itself in the root directory afterwards. */
int namespace_enter(pid_t daemon, bool of_user);

/* Whether no process is left in our mount namespace but this one and its children. */
bool namespace_is_deserted(void);

/*
 * Why a mount on REAL_PATH in this namespace would be refused, or could not be removed; or 0. Looks
 * at the directory, and so may block.
 */
int host_mount_obstacle(const char *real_path, struct error *why);
