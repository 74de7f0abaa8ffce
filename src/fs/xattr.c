/* Extended attributes, which include ACLs. */
#include <string.h>
#include <sys/xattr.h>

#include "base/proc.h"
#include "fs/handlers.h"
#include "fs/pin.h"

#define ATTRIBUTES_ONLY (-1) /* as the offset from which the kernel drops its cache */
#define ACCESS_ACL "system.posix_acl_access"

static long get_xattr(struct call *call, int fd, size_t size)
{
	const char *name = call->rq.record.xattr;
	long r = backing_getxattr(call->rq.backing, fd, name, call->rq.scratch, size);

	/*
	 * Where the kernel checks permissions, it asks for this first, and fails the caller on any
	 * error but "none". Its request looks just like a program's own.
	 */
	if (r == -EOPNOTSUPP && call->fs->config->allow_other && strcmp(name, ACCESS_ACL) == 0)
		return -ENODATA;
	return r;
}

static long set_xattr(struct call *call, int fd, size_t size)
{
	const struct record_request *record = &call->rq.record;
	long r = backing_setxattr(call->rq.backing, fd, record->xattr, call->data, size,
				  (int)record->flags);

	/* An ACL changes the mode, which the kernel expects only where it checks ACLs itself. */
	if (r == 0 && strcmp(record->xattr, ACCESS_ACL) == 0)
		request_write_back(&call->rq, call->at.id, ATTRIBUTES_ONLY);
	return r;
}

static long handle_xattr(struct call *call)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;
	const struct record_request *record = &call->rq.record;
	struct backing *backing = call->rq.backing;
	size_t size = MIN(record->size, MAX_TRANSFER);

	int r = pin_subject(call, &pin);
	if (r < 0)
		return r;

	switch (record->op) {
	case OP_GETXATTR:
		return get_xattr(call, pin.fd, size);
	case OP_SETXATTR:
		return set_xattr(call, pin.fd, size);
	case OP_LISTXATTR:
		return BACKING_SYSCALL(
			backing, listxattr(proc_fd_path(pin.fd).text, call->rq.scratch, size));
	default:
		return BACKING_SYSCALL(backing,
				       removexattr(proc_fd_path(pin.fd).text, record->xattr));
	}
}

static void serve_xattr(struct call *call, const char *name, size_t size)
{
	call->rq.record.xattr = name;
	call->rq.record.size = size;
	if (call->rq.record.op != OP_REMOVEXATTR)
		call->rq.record.has |= HAS_SIZE;
	call_serve(call, handle_xattr);
}

void on_getxattr(fuse_req_t fuse, fuse_ino_t node, const char *name, size_t size)
{
	struct call call;

	call_init(&call, fuse, OP_GETXATTR, node, NULL);
	serve_xattr(&call, name, size);
}

void on_setxattr(fuse_req_t fuse, fuse_ino_t node, const char *name, const char *value, size_t size,
		 int flags)
{
	struct call call;

	call_init(&call, fuse, OP_SETXATTR, node, NULL);
	call.data = value;
	if (flags)
		call_set_flags(&call, flags);
	serve_xattr(&call, name, size);
}

void on_listxattr(fuse_req_t fuse, fuse_ino_t node, size_t size)
{
	struct call call;

	call_init(&call, fuse, OP_LISTXATTR, node, NULL);
	serve_xattr(&call, NULL, size);
}

void on_removexattr(fuse_req_t fuse, fuse_ino_t node, const char *name)
{
	struct call call;

	call_init(&call, fuse, OP_REMOVEXATTR, node, NULL);
	serve_xattr(&call, name, 0);
}
