/* The block devices under a filesystem. Finding them never touches the filesystem. */
#pragma once

#include "control/mounts.h"

#define MOST_DEVICES 32

struct devices {
	size_t count;
	struct device {
		dev_t number;
		char name[64];
	} list[MOST_DEVICES];
};

/* Its own come first, and then those below a mapped, RAID or loop device. SYS is "/sys". */
void devices_find(struct devices *devices, const struct mount_entry *store, const char *sys);
