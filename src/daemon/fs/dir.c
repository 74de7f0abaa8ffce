/* Reading a directory. Offsets are the backing filesystem's own, so they survive changes. */
#include <dirent.h>
#include <stddef.h>
#include <string.h>

#include "daemon/fs/handlers.h"

#define HALF (MAX_TRANSFER / 2) /* of the scratch area: the answer, then the raw entries */

/* Copies the entries that fit, and returns their size. *WHOLE says whether that was all. */
static size_t convert_entries(struct fs_request *req, const char *raw, size_t raw_size, size_t room,
			      bool *whole)
{
	struct handle *handle = req->at.handle;
	size_t used = 0;
	size_t at = 0;

	while (at < raw_size) {
		const struct dirent64 *entry = (const void *)(raw + at);
		const char *name = raw + at + offsetof(struct dirent64, d_name);
		struct stat kind = {
			.st_ino = volumes_inode(&req->fs->volumes, handle->node->identity.volume,
						entry->d_ino),
			.st_mode = DTTOIF(entry->d_type),
		};

		size_t size = fuse_add_direntry(NULL, req->rq.scratch + used, room - used, name,
						&kind, entry->d_off);
		if (size > room - used)
			break;
		used += size;
		at += entry->d_reclen;
		handle->position = entry->d_off;
	}
	*whole = at == raw_size;
	return used;
}

static long read_entries(struct fs_request *req)
{
	struct backing *backing = req->rq.backing;
	struct handle *handle = req->at.handle;
	off_t offset = req->rq.record.offset;
	size_t room = MIN(req->rq.record.size, HALF);
	char *raw = req->rq.scratch + HALF;
	bool whole = false;

	/* Seeking to 0 is also what makes a filesystem show entries made since the last pass. */
	long r = offset == handle->position && offset != 0
			 ? 0
			 : BACKING_ASIDE(backing, lseek(handle->fd, offset, SEEK_SET));
	if (r >= 0)
		r = BACKING_SYSCALL(backing, getdents64(handle->fd, raw, room));
	if (r > 0)
		r = (long)convert_entries(req, raw, r, room, &whole);
	if (!whole)
		handle->position = -1;
	return r;
}

/* The kernel sends one at a time, but one that it was told had timed out may still be running. */
static long handle_readdir(struct fs_request *req)
{
	pthread_mutex_lock(&req->at.handle->gate);
	long r = read_entries(req);
	pthread_mutex_unlock(&req->at.handle->gate);
	return r;
}

void on_readdir(fuse_req_t fuse, fuse_ino_t node, size_t size, off_t offset,
		struct fuse_file_info *file)
{
	struct fs_request req;

	/* The record has no offset: it is a cookie, often a hash too large for JSON readers. */
	req_init(&req, fuse, OP_READDIR, node, file);
	req_set_range(&req, offset, size);
	req.rq.record.has = HAS_SIZE;
	req_serve(&req, handle_readdir);
}
