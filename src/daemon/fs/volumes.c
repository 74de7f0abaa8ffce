#include "daemon/fs/volumes.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include "daemon/fs/stores.h"

#define VOLUME_SHIFT 51 /* MAX_VOLUMES fits above it, below the sign bit */

uint64_t volumes_inode(const struct volumes *volumes, unsigned volume, uint64_t inode)
{
	return inode ^ (uint64_t)volumes->list[volume].first_of_device << VOLUME_SHIFT;
}

static struct timespec convert_time(struct statx_timestamp time)
{
	return (struct timespec){.tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec};
}

void volumes_convert(const struct volumes *volumes, unsigned volume, const struct statx *from,
		     struct stat *to)
{
	*to = (struct stat){
		.st_ino = volumes_inode(volumes, volume, from->stx_ino),
		.st_mode = from->stx_mode,
		.st_nlink = from->stx_nlink,
		.st_uid = from->stx_uid,
		.st_gid = from->stx_gid,
		.st_rdev = makedev(from->stx_rdev_major, from->stx_rdev_minor),
		.st_size = (off_t)from->stx_size,
		.st_blksize = from->stx_blksize,
		.st_blocks = (blkcnt_t)from->stx_blocks,
		.st_atim = convert_time(from->stx_atime),
		.st_mtim = convert_time(from->stx_mtime),
		.st_ctim = convert_time(from->stx_ctime),
	};
}

static int find(const struct volumes *volumes, const struct volume *wanted, bool any_mount)
{
	for (unsigned i = 0, count = volumes->count; i < count; i++)
		if (volumes->list[i].device == wanted->device &&
		    (any_mount || volumes->list[i].mount_id == wanted->mount_id))
			return (int)i;
	return -ENOENT;
}

static int add(struct volumes *volumes, struct backing *backing, int fd, struct volume *volume)
{
	struct statfs about = {0};

	BACKING_ASIDE(backing, fstatfs(fd, &about));
	volume->type = (uint32_t)about.f_type;
	volume->local = about.f_type == EXT4_SUPER_MAGIC || about.f_type == XFS_SUPER_MAGIC ||
			about.f_type == BTRFS_SUPER_MAGIC || about.f_type == TMPFS_MAGIC ||
			about.f_type == F2FS_SUPER_MAGIC || about.f_type == OVERLAYFS_SUPER_MAGIC;

	/*
	 * FUSE's change when the kernel forgets a file, overlayfs's when it is copied up, and
	 * BeeGFS's when it moves to another directory.
	 */
	volume->stable_handles = about.f_type != FUSE_SUPER_MAGIC &&
				 about.f_type != OVERLAYFS_SUPER_MAGIC &&
				 about.f_type != BEEGFS_TYPE;

	pthread_mutex_lock(&volumes->lock);
	int index = find(volumes, volume, false);
	if (index < 0 && volumes->count < MAX_VOLUMES) {
		int first = find(volumes, volume, true);

		index = (int)volumes->count;
		volume->first_of_device = first < 0 ? index : first;
		volumes->list[index] = *volume;
		volumes->count++;
	}
	pthread_mutex_unlock(&volumes->lock);
	return index < 0 ? -EOVERFLOW : index;
}

/* A file handle holds the inode's generation, which changes when its number is reused. */
static uint32_t read_generation(int fd)
{
	union {
		struct file_handle handle;
		char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
	} buffer;
	int mount_id;

	buffer.handle.handle_bytes = MAX_HANDLE_SZ;
	if (name_to_handle_at(fd, "", &buffer.handle, &mount_id, AT_EMPTY_PATH) < 0)
		return 0;
	return (uint32_t)hash_bytes(0, buffer.handle.f_handle, buffer.handle.handle_bytes) | 1;
}

static long read_attributes(struct backing *backing, int fd, int flags, struct statx *attributes)
{
	return BACKING_ASIDE(backing, statx(fd, "", AT_EMPTY_PATH | flags,
					    STATX_BASIC_STATS | STATX_MNT_ID, attributes));
}

int volumes_locate(struct volumes *volumes, struct backing *backing, int fd, bool needs_size,
		   struct identity *identity, struct stat *attributes)
{
	/* From the kernel's cache at first, or our own mount would send the question back to us. */
	struct statx found;
	long r = read_attributes(backing, fd, AT_STATX_DONT_SYNC, &found);
	if (r < 0)
		return (int)r;

	struct volume volume = {
		.device = makedev(found.stx_dev_major, found.stx_dev_minor),
		.mount_id = found.stx_mask & STATX_MNT_ID ? found.stx_mnt_id : 0,
	};
	if (volume.device == volumes->own_device)
		return -ELOOP;

	int index = find(volumes, &volume, false);
	if (index < 0)
		index = add(volumes, backing, fd, &volume);
	if (index < 0)
		return index;

	/* Lustre keeps size and times on the object servers, and has the rest from the open. */
	bool known = volumes->list[index].local ||
		     (!needs_size && volumes->list[index].type == LUSTRE_TYPE);
	r = known ? 0 : read_attributes(backing, fd, 0, &found);
	if (r < 0)
		return (int)r;

	*identity = (struct identity){
		.inode = found.stx_ino,
		.volume = (uint16_t)index,
		.type = found.stx_mode & S_IFMT,
	};
	volumes_convert(volumes, index, &found, attributes);
	return 0;
}

uint32_t volumes_generation(const struct volumes *volumes, unsigned volume, int fd)
{
	return volumes->list[volume].stable_handles ? read_generation(fd) : 0;
}

static int identify(struct volumes *volumes, struct backing *backing, int fd, bool needs_size,
		    struct identity *identity, struct stat *attributes)
{
	int r = volumes_locate(volumes, backing, fd, needs_size, identity, attributes);

	if (r == 0)
		identity->generation = volumes_generation(volumes, identity->volume, fd);
	return r;
}

int volumes_identify(struct volumes *volumes, struct backing *backing, int fd,
		     struct identity *identity, struct stat *attributes)
{
	return identify(volumes, backing, fd, true, identity, attributes);
}

int volumes_recognize(struct volumes *volumes, struct backing *backing, int fd,
		      struct identity *identity, struct stat *attributes)
{
	return identify(volumes, backing, fd, false, identity, attributes);
}
