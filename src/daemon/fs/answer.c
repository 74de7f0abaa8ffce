/* Tells the kernel what a handler has left in its call. */
#include "daemon/fs/fs_request.h"
#include "daemon/fs/ioctl.h"

#define CACHE_SECONDS 1.0 /* for names and attributes, in the modes that cache */

static double cache_seconds(const struct fs_request *req)
{
	return config_caches_data(req->fs->config) && !req->uncached ? CACHE_SECONDS : 0;
}

static double name_seconds(const struct fs_request *req)
{
	if (req->fs->config->cache != CACHE_NONE && S_ISDIR(req->attributes.st_mode))
		return CACHE_SECONDS;
	return cache_seconds(req);
}

static void answer_with_file(struct fs_request *req)
{
	struct fuse_entry_param entry = {
		.ino = req->entry ? req->entry->id : 0,
		.attr = req->attributes,
		.attr_timeout = cache_seconds(req),
		.entry_timeout = name_seconds(req),
	};
	if (!req->opened) {
		fuse_reply_entry(req->fuse, &entry);
		return;
	}

	struct fuse_file_info file = {
		.fh = (uintptr_t)req->opened,
		.direct_io = req->opened->direct_io && req->rq.record.op != OP_OPENDIR,
		.keep_cache = req->keep_cache,
	};
	if (req->entry)
		fuse_reply_create(req->fuse, &entry, &file);
	else
		fuse_reply_open(req->fuse, &file);
}

static void answer_with_value(struct fs_request *req, long result)
{
	fuse_req_t fuse = req->fuse;
	const char *scratch = req->rq.scratch;

	switch (req->rq.record.op) {
	case OP_GETXATTR:
	case OP_LISTXATTR:
		if (req->rq.record.size == 0)
			fuse_reply_xattr(fuse, result);
		else
			fuse_reply_buf(fuse, scratch, result);
		break;
	case OP_READ:
	case OP_READDIR:
	case OP_READLINK:
		fuse_reply_buf(fuse, scratch, result);
		break;
	case OP_WRITE:
	case OP_COPY_FILE_RANGE:
		fuse_reply_write(fuse, result);
		break;
	case OP_STAT:
	case OP_TRUNCATE:
	case OP_CHMOD:
	case OP_CHOWN:
	case OP_UTIMENS:
		fuse_reply_attr(fuse, &req->attributes, cache_seconds(req));
		break;
	case OP_LSEEK:
		fuse_reply_lseek(fuse, req->offset);
		break;
	case OP_STATFS:
		fuse_reply_statfs(fuse, &req->space);
		break;
	case OP_GETLK:
		fuse_reply_lock(fuse, &req->lock);
		break;
	case OP_IOCTL:
		fuse_reply_ioctl(fuse, (int)result, scratch, req->rq.record.size);
		break;
	default:
		fuse_reply_err(fuse, 0);
	}
}

static int error_for_kernel(enum op op, long result)
{
	/*
	 * The kernel takes ENOSYS to hold for the whole mount, and would then fake some calls. Not
	 * so for locks, where it is how Lustre says that it has none, and all that HDF5 forgives.
	 */
	if (result == -ENOSYS && op_table[op].category != CATEGORY_LOCK)
		return EOPNOTSUPP;

	/* NFS leaks kernel-internal numbers, and an answer with one of those is thrown away. */
	return result <= -512 ? EIO : (int)-result;
}

void req_answer(struct fs_request *req, long result)
{
	enum op op = req->rq.record.op;

	if (op == OP_IOCTL)
		result = ioctl_deliver(req, result);
	if (result < 0)
		fuse_reply_err(req->fuse, error_for_kernel(op, result));
	else if (req->entry || req->opened)
		answer_with_file(req);
	else
		answer_with_value(req, result);
}
