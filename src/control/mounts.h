/* The mount table. Reading it never touches a mounted filesystem, which may be hung. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"
#include "control/identity.h"

#define SOCKET_NAME_MAX 107

struct mount_entry {
	char point[PATH_MAX];
	char source[PATH_MAX];
	char type[64];
	struct mount_identity identity;
	int id, parent; /* the kernel's numbers of this mount and of the one that it lies on */
	uid_t owner;    /* of a FUSE mount */
	pid_t viewer;   /* the daemon in whose private namespace it is; 0 if it is in ours */
	bool flowfs;
	bool noexec;
	bool propagated; /* it is the copy of a mount in another namespace, and follows that */

	/* Empty, except for a directory of the shortcut (unmounted.h). VIEWER is then its daemon.
	 */
	char socket[SOCKET_NAME_MAX];
};

/* In the order in which they were mounted. */
int mounts_each(void (*visit)(const struct mount_entry *entry, void *context), void *context);

/* The same for the namespace of another process. */
int mounts_each_of(pid_t viewer, void (*visit)(const struct mount_entry *entry, void *context),
		   void *context);

/* Whether it needs a server, which may hang or refuse root. */
bool mount_is_remote(const struct mount_entry *entry);

/* The mount that an absolute, canonical PATH lies on. */
int mounts_holding(const char *path, struct mount_entry *entry);

/* Whether the mount that ENTRY describes is still in its place. */
bool mounts_still_has(const struct mount_entry *entry);

/* How other mounts lie to one. */
struct overlap {
	bool covered;   /* one is mounted on its root */
	int hider;      /* the ID of one over a directory above it, where its path leads; or 0 */
	bool by_flowfs; /* a flowfs mount does either, or lies inside it */
};

struct overlap mounts_overlap(const struct mount_entry *entry);

/* Where a mount is now: at POINT, unless a directory above it has been renamed. Or -ENOENT. */
int mounts_find(const char *point, struct mount_identity identity, struct mount_entry *entry);

/* The flowfs mount at a path that a user typed. */
int mounts_find_flowfs(const char *typed, struct mount_entry *entry, struct error *error);

/* Whether PATH is DIRECTORY or lies below it. Both are absolute and canonical. */
bool path_is_within(const char *path, const char *directory);

/* Makes TYPED absolute and drops ".", ".." and doubled slashes, by its text alone. */
int path_tidy(const char *typed, char tidy[PATH_MAX]);
