/* The mounted filesystems under the backing directory, and the identity of files on them. */
#pragma once

#include <stdatomic.h>

#include "daemon/backing/backing.h"
#include "daemon/fs/nodes.h"

#define MAX_VOLUMES 4096

struct volume {
	dev_t device;
	uint64_t mount_id;
	uint32_t type;            /* as statfs() gives it */
	unsigned first_of_device; /* bind mounts of one device share its inode numbers */
	bool local;               /* keeping a deleted file open leaves no trace in its directory */
	bool stable_handles;
};

/* Entries are only added, so reading them needs no lock. The first is the backing directory's. */
struct volumes {
	pthread_mutex_t lock;
	_Atomic dev_t own_device; /* flowfs's mount */
	atomic_uint count;
	atomic_bool warned_of_memory; /* that a store's ioctls cannot reach their callers' */
	atomic_bool warned_of_locks;
	atomic_bool warned_of_ioctl[256]; /* by its number */
	atomic_uint warned_of_lfs;        /* a bit for each command */
	struct volume list[MAX_VOLUMES];
};

/* Fails with -ELOOP for flowfs's own mount, to which a mount point or a bind mount can lead. */
int volumes_identify(struct volumes *volumes, struct backing *backing, int fd,
		     struct identity *identity, struct stat *attributes);

/*
 * The same, for a file that was just made or whose size and times are of no interest. Those may
 * then be the client's last known ones, where asking would cost a trip to other servers.
 */
int volumes_recognize(struct volumes *volumes, struct backing *backing, int fd,
		      struct identity *identity, struct stat *attributes);

/* The two halves of those: all but the identity's generation, and that. */
int volumes_locate(struct volumes *volumes, struct backing *backing, int fd, bool needs_size,
		   struct identity *identity, struct stat *attributes);
uint32_t volumes_generation(const struct volumes *volumes, unsigned volume, int fd);

static inline uint32_t volumes_type(const struct volumes *volumes, const struct node *node)
{
	return volumes->list[node->identity.volume].type;
}

/* The inode number to show: the backing one, made distinct where volumes' numbers collide. */
uint64_t volumes_inode(const struct volumes *volumes, unsigned volume, uint64_t inode);

void volumes_convert(const struct volumes *volumes, unsigned volume, const struct statx *from,
		     struct stat *to);
