/* Reading and setting what a file says about itself. */
#include <fcntl.h>
#include <limits.h>

#include "base/proc.h"
#include "daemon/fs/handlers.h"
#include "daemon/fs/pin.h"

static long handle_stat(struct fs_request *req)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;
	struct statx found;

	long r = pin_subject(req, &pin);
	if (r == 0)
		r = backing_statx(req->rq.backing, pin.fd, &found);
	if (r == 0)
		volumes_convert(&req->fs->volumes, req->at.node->identity.volume, &found,
				&req->attributes);
	return r;
}

static long set_size(struct fs_request *req, int fd)
{
	struct backing *backing = req->rq.backing;
	off_t size = (off_t)req->rq.record.size;

	if (req->at.handle)
		return backing_ftruncate(backing, fd, size);

	AUTO_CLOSE int writable =
		(int)BACKING_ASIDE(backing, open(proc_fd_path(fd).text, O_WRONLY | O_CLOEXEC));
	return writable < 0 ? writable : backing_ftruncate(backing, writable, size);
}

static long set_owner(struct fs_request *req, int fd)
{
	const struct record_request *record = &req->rq.record;
	uid_t uid = record->set & SET_UID ? record->owner : (uid_t)-1;
	gid_t gid = record->set & SET_GID ? record->group : (gid_t)-1;
	long r = BACKING_SYSCALL(req->rq.backing, fchownat(fd, "", uid, gid, AT_EMPTY_PATH));
	if (r != -EPERM || record->set)
		return r;

	/*
	 * The kernel also sends an empty request before a write to a setuid file, by anyone who may
	 * write. That must not fail: the write itself will clear the bit.
	 */
	nodes_lock(&req->fs->nodes);
	bool is_open = !LIST_EMPTY(&req->at.node->handles);
	nodes_unlock(&req->fs->nodes);
	return is_open ? 0 : r;
}

/* A writeback cache turns "now", which anyone who may write can set, into the time by its clock. */
static bool is_touch(const struct timespec times[2])
{
	time_t now = time(NULL);

	return times[0].tv_nsec == UTIME_NOW && times[1].tv_nsec != UTIME_OMIT &&
	       times[1].tv_sec >= now - 1 && times[1].tv_sec <= now + 1;
}

static long set_times(struct fs_request *req, int fd)
{
	/* With a writeback cache the kernel keeps the times, and stores them as whoever wrote. */
	bool for_kernel = req->fs->config->cache == CACHE_WRITEBACK;
	long r = for_kernel ? req_act_as_daemon(req) : 0;

	if (r == 0)
		r = BACKING_SYSCALL(req->rq.backing,
				    utimensat(AT_FDCWD, proc_fd_path(fd).text, req->times, 0));
	if (r == -EPERM && for_kernel && is_touch(req->times))
		r = BACKING_SYSCALL(req->rq.backing,
				    utimensat(AT_FDCWD, proc_fd_path(fd).text, NULL, 0));
	return r == -EPERM && for_kernel && !(req->rq.record.set & SET_ATIME) ? 0 : r;
}

/* The times come last, since the other changes move them. */
static long set_attributes(struct fs_request *req, int fd)
{
	const struct record_request *record = &req->rq.record;
	long r = 0;

	if (record->set & SET_SIZE)
		r = set_size(req, fd);
	if (r == 0 && (record->set & (SET_UID | SET_GID) || !record->set))
		r = set_owner(req, fd);
	if (r == 0 && record->set & SET_MODE)
		r = BACKING_SYSCALL(req->rq.backing, chmod(proc_fd_path(fd).text, record->mode));
	if (r == 0 && record->set & (SET_ATIME | SET_MTIME))
		r = set_times(req, fd);
	return r;
}

static long handle_setattr(struct fs_request *req)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;
	struct identity identity;

	long r = pin_subject(req, &pin);
	if (r == 0)
		r = set_attributes(req, pin.fd);
	if (r < 0)
		return r;
	return volumes_identify(&req->fs->volumes, req->rq.backing, pin.fd, &identity,
				&req->attributes);
}

static long handle_access(struct fs_request *req)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;

	int r = pin_subject(req, &pin);
	if (r < 0)
		return r;
	return BACKING_SYSCALL(req->rq.backing,
			       access(proc_fd_path(pin.fd).text, (int)req->rq.record.flags));
}

static long handle_readlink(struct fs_request *req)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;

	int r = pin_subject(req, &pin);
	if (r < 0)
		return r;
	return BACKING_SYSCALL(req->rq.backing,
			       readlinkat(pin.fd, "", req->rq.scratch, PATH_MAX - 1));
}

static long handle_statfs(struct fs_request *req)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;

	int r = pin_subject(req, &pin);
	return r < 0 ? r : BACKING_SYSCALL(req->rq.backing, fstatvfs(pin.fd, &req->space));
}

void on_getattr(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
	struct fs_request req;

	req_init(&req, fuse, OP_STAT, node, file);
	req_serve(&req, handle_stat);
}

static enum op name_setattr(int which)
{
	if (which & FUSE_SET_ATTR_SIZE)
		return OP_TRUNCATE;
	if (which & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID))
		return OP_CHOWN;
	if (which & FUSE_SET_ATTR_MODE)
		return OP_CHMOD;

	/* One that sets nothing is chown(-1, -1). */
	return which & (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME) ? OP_UTIMENS : OP_CHOWN;
}

static struct timespec choose_time(struct timespec time, bool given, bool now)
{
	if (!given || now)
		time.tv_nsec = given ? UTIME_NOW : UTIME_OMIT;
	return time;
}

static void note_values(struct fs_request *req, const struct stat *values, int which)
{
	static const struct {
		int which;
		unsigned set;
		unsigned has;
	} fields[] = {
		{FUSE_SET_ATTR_SIZE, SET_SIZE, HAS_SIZE}, {FUSE_SET_ATTR_UID, SET_UID, HAS_OWNER},
		{FUSE_SET_ATTR_GID, SET_GID, HAS_GROUP},  {FUSE_SET_ATTR_MODE, SET_MODE, HAS_MODE},
		{FUSE_SET_ATTR_ATIME, SET_ATIME, 0},      {FUSE_SET_ATTR_MTIME, SET_MTIME, 0},
	};
	struct record_request *record = &req->rq.record;

	for (size_t i = 0; i < COUNT_OF(fields); i++) {
		if (which & fields[i].which) {
			record->set |= fields[i].set;
			record->has |= fields[i].has;
		}
	}
	record->size = values->st_size;
	record->owner = values->st_uid;
	record->group = values->st_gid;
	record->mode = values->st_mode & ALLPERMS;
	req->times[0] = choose_time(values->st_atim, which & FUSE_SET_ATTR_ATIME,
				    which & FUSE_SET_ATTR_ATIME_NOW);
	req->times[1] = choose_time(values->st_mtim, which & FUSE_SET_ATTR_MTIME,
				    which & FUSE_SET_ATTR_MTIME_NOW);
}

void on_setattr(fuse_req_t fuse, fuse_ino_t node, struct stat *values, int which,
		struct fuse_file_info *file)
{
	struct fs_request req;

	req_init(&req, fuse, name_setattr(which), node, file);
	note_values(&req, values, which);
	req.on_open_file = false;
	if (which & FUSE_SET_ATTR_SIZE)
		access_describe(&req, ACCESS_TRUNCATION, values->st_size, END_OF_ANY_FILE);

	/* A writeback cache stores a file's times on close, which may be inside execve(). */
	if (req.fs->config->cache == CACHE_WRITEBACK && req.rq.record.set == SET_MTIME)
		req.rq.cautious = true;
	req_serve(&req, handle_setattr);
}

void on_access(fuse_req_t fuse, fuse_ino_t node, int mask)
{
	struct fs_request req;

	req_init(&req, fuse, OP_ACCESS, node, NULL);
	req_set_flags(&req, mask);
	req_serve(&req, handle_access);
}

void on_readlink(fuse_req_t fuse, fuse_ino_t node)
{
	struct fs_request req;

	req_init(&req, fuse, OP_READLINK, node, NULL);
	req_serve(&req, handle_readlink);
}

void on_statfs(fuse_req_t fuse, fuse_ino_t node)
{
	struct fs_request req;

	req_init(&req, fuse, OP_STATFS, node, NULL);
	req_serve(&req, handle_statfs);
}
