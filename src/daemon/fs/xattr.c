/* Extended attributes, which include ACLs. */
#include <string.h>
#include <sys/xattr.h>

#include "base/proc.h"
#include "daemon/fs/handlers.h"
#include "daemon/fs/pin.h"

#define ATTRIBUTES_ONLY (-1) /* as the offset from which the kernel drops its cache */
#define ACCESS_ACL "system.posix_acl_access"

static long get_xattr(struct fs_request *req, int fd, size_t size)
{
	const char *name = req->rq.record.xattr;
	long r = backing_getxattr(req->rq.backing, fd, name, req->rq.scratch, size);

	/*
	 * Where the kernel checks permissions, it asks for this first, and fails the caller on any
	 * error but "none". Its request looks just like a program's own.
	 */
	if (r == -EOPNOTSUPP && req->fs->config->allow_other && strcmp(name, ACCESS_ACL) == 0)
		return -ENODATA;
	return r;
}

static long set_xattr(struct fs_request *req, int fd, size_t size)
{
	const struct record_request *record = &req->rq.record;
	long r = backing_setxattr(req->rq.backing, fd, record->xattr, req->data, size,
				  (int)record->flags);

	/* An ACL changes the mode, which the kernel expects only where it checks ACLs itself. */
	if (r == 0 && strcmp(record->xattr, ACCESS_ACL) == 0)
		request_write_back(&req->rq, req->at.id, ATTRIBUTES_ONLY);
	return r;
}

static long handle_xattr(struct fs_request *req)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;
	const struct record_request *record = &req->rq.record;
	struct backing *backing = req->rq.backing;
	size_t size = MIN(record->size, MAX_TRANSFER);

	int r = pin_subject(req, &pin);
	if (r < 0)
		return r;

	switch (record->op) {
	case OP_GETXATTR:
		return get_xattr(req, pin.fd, size);
	case OP_SETXATTR:
		return set_xattr(req, pin.fd, size);
	case OP_LISTXATTR:
		return BACKING_SYSCALL(backing,
				       listxattr(proc_fd_path(pin.fd).text, req->rq.scratch, size));
	default:
		return BACKING_SYSCALL(backing,
				       removexattr(proc_fd_path(pin.fd).text, record->xattr));
	}
}

static void serve_xattr(struct fs_request *req, const char *name, size_t size)
{
	req->rq.record.xattr = name;
	req->rq.record.size = size;
	if (req->rq.record.op != OP_REMOVEXATTR)
		req->rq.record.has |= HAS_SIZE;
	req_serve(req, handle_xattr);
}

void on_getxattr(fuse_req_t fuse, fuse_ino_t node, const char *name, size_t size)
{
	struct fs_request req;

	req_init(&req, fuse, OP_GETXATTR, node, NULL);

	/* The kernel begins the first write after a read() with this: that read came before. */
	if (config_caches_data(req.fs->config))
		reread_note_asker(req.fs, node, (pid_t)req.rq.header->pid);
	serve_xattr(&req, name, size);
}

void on_setxattr(fuse_req_t fuse, fuse_ino_t node, const char *name, const char *value, size_t size,
		 int flags)
{
	struct fs_request req;

	req_init(&req, fuse, OP_SETXATTR, node, NULL);
	req.data = value;
	if (flags)
		req_set_flags(&req, flags);
	serve_xattr(&req, name, size);
}

void on_listxattr(fuse_req_t fuse, fuse_ino_t node, size_t size)
{
	struct fs_request req;

	req_init(&req, fuse, OP_LISTXATTR, node, NULL);
	serve_xattr(&req, NULL, size);
}

void on_removexattr(fuse_req_t fuse, fuse_ino_t node, const char *name)
{
	struct fs_request req;

	req_init(&req, fuse, OP_REMOVEXATTR, node, NULL);
	serve_xattr(&req, name, 0);
}
