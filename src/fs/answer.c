/* Tells the kernel what a handler has left in its call. */
#include "fs/call.h"
#include "fs/ioctl.h"

#define CACHE_SECONDS 1.0 /* for names and attributes, in the modes that cache */

static double cache_seconds(const struct call *call)
{
	return call->fs->config->cache == CACHE_NONE ? 0 : CACHE_SECONDS;
}

static struct stat *shown_attributes(struct call *call)
{
	if (call->fs->shows_own_ids) {
		call->attributes.st_uid = call->fs->shown_uid;
		call->attributes.st_gid = call->fs->shown_gid;
	}
	return &call->attributes;
}

static void answer_with_file(struct call *call)
{
	struct fuse_entry_param entry = {
		.ino = call->entry ? call->entry->id : 0,
		.attr = *shown_attributes(call),
		.attr_timeout = cache_seconds(call),
		.entry_timeout = cache_seconds(call),
	};
	if (!call->opened) {
		fuse_reply_entry(call->fuse, &entry);
		return;
	}

	struct fuse_file_info file = {
		.fh = (uintptr_t)call->opened,
		.direct_io = call->opened->direct_io && call->rq.record.op != OP_OPENDIR,
		.keep_cache = call->keep_cache,
	};
	if (call->entry)
		fuse_reply_create(call->fuse, &entry, &file);
	else
		fuse_reply_open(call->fuse, &file);
}

static void answer_with_value(struct call *call, long result)
{
	fuse_req_t fuse = call->fuse;
	const char *scratch = call->rq.scratch;

	switch (call->rq.record.op) {
	case OP_GETXATTR:
	case OP_LISTXATTR:
		if (call->rq.record.size == 0)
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
		fuse_reply_attr(fuse, shown_attributes(call), cache_seconds(call));
		break;
	case OP_LSEEK:
		fuse_reply_lseek(fuse, call->offset);
		break;
	case OP_STATFS:
		fuse_reply_statfs(fuse, &call->space);
		break;
	case OP_GETLK:
		fuse_reply_lock(fuse, &call->lock);
		break;
	case OP_IOCTL:
		fuse_reply_ioctl(fuse, (int)result, scratch, call->rq.record.size);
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

void call_answer(struct call *call, long result)
{
	enum op op = call->rq.record.op;

	if (op == OP_IOCTL)
		result = ioctl_deliver(call, result);
	if (result < 0)
		fuse_reply_err(call->fuse, error_for_kernel(op, result));
	else if (call->entry || call->opened)
		answer_with_file(call);
	else
		answer_with_value(call, result);
}
