/*
 * How commands find a run of the shortcut, which is in no mount table. For each directory its
 * daemon listens under a name that says whose it is, and has a hash of the path. So finding it asks
 * neither a store nor a daemon.
 */
#pragma once

#include "control/mounts.h"

/* How near a run is to the caller. Of several runs on one directory, a command takes the nearest.
 */
enum nearness {
	NEAR_NOT,
	NEAR_BY_JOB,
	NEAR_BY_RUN, /* the caller descends from its command */
};

/* PATH is a real path. */
struct mount_identity unmounted_identity(const char *path);

/* Returns the listening socket for PATH. SPAN_SOCKET is what the run's command is told. */
int unmounted_listen(const char *path, const char *span_socket);

/*
 * Visits the runs on PATH, or with null those on any: the caller's own, or for root all, that see
 * the same tree of directories as the caller or have started it.
 */
void unmounted_each(const char *path,
		    void (*visit)(const struct mount_entry *entry, enum nearness nearness,
				  void *context),
		    void *context);
