/* The passthrough filesystem: what each request does on the backing directory. */
#pragma once

#include <fuse_lowlevel.h>

#include "base/log.h"
#include "config/config.h"
#include "daemon/backing/backing.h"

struct fs;

/* Their user data is a struct fs. */
extern const struct fuse_lowlevel_ops fs_operations;

/* Takes ROOT_FD. Looks at the directory, and so may block. */
int fs_new(struct fs **fs, int root_fd, const struct config *config, struct backing_engine *engine,
	   struct log *log, unsigned fd_cache);
void fs_free(struct fs *fs);

/* Has the paths in records begin with PREFIX, which must outlive it. */
void fs_set_prefix(struct fs *fs, const char *prefix);

/* For a user namespace that maps only our own IDs: see ids.h. */
void fs_map_only_own_ids(struct fs *fs);

/* The kernel takes the root for uid 0's until it asks. Has it ask, unrecorded, before any caller.
 */
int fs_introduce_root(struct fs *fs, const char *mountpoint);

/* The statfs calls of thread TID, unless 0, get this error at once, and count as no request. */
#define FS_PROBE_ERROR ENODATA
void fs_expect_probe(struct fs *fs, pid_t tid);

/* Tells it the device number of its own mount, which it must never enter. */
void fs_set_own_device(struct fs *fs, dev_t device);

struct open_file {
	uint64_t node;
	const char *path;
	const struct record_process *opener;
	bool writable;
};

/* VISIT, which may be null, runs under a lock and must not block. Returns how many there are. */
size_t fs_each_open_file(struct fs *fs, void (*visit)(const struct open_file *, void *context),
			 void *context);

/* Has the kernel write out every dirty page, and waits for as long as that takes. */
void fs_flush_caches(struct fs *fs, struct fuse_session *session);

/* The files that the kernel holds, the root among them. */
size_t fs_count_nodes(struct fs *fs);
