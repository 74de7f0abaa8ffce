/* The mounted filesystems under the backing directory, and the identity of files on them. */
#pragma once

#include <stdatomic.h>

#include "backing/backing.h"
#include "fs/nodes.h"

#define MAX_VOLUMES 4096

struct volume {
	dev_t device;
	uint64_t mount_id;
	unsigned first_of_device; /* bind mounts of one device share its inode numbers */
	bool local;               /* keeping a deleted file open leaves no trace in its directory */
	bool stable_handles;
};

/* Entries are only added, so reading them needs no lock. The first is the backing directory's. */
struct volumes {
	pthread_mutex_t lock;
	_Atomic dev_t own_device; /* flowfs's mount */
	atomic_uint count;
	struct volume list[MAX_VOLUMES];
};

/* Fails with -ELOOP for flowfs's own mount, to which a mount point or a bind mount can lead. */
int volumes_identify(struct volumes *volumes, struct backing *backing, int fd,
		     struct identity *identity, struct stat *attributes);

/* The inode number to show: the backing one, made distinct where volumes' numbers collide. */
uint64_t volumes_inode(const struct volumes *volumes, unsigned volume, uint64_t inode);

void volumes_convert(const struct volumes *volumes, unsigned volume, const struct statx *from,
		     struct stat *to);
