/* Reading and setting what a file says about itself. */
#include <fcntl.h>
#include <limits.h>

#include "base/proc.h"
#include "fs/handlers.h"
#include "fs/pin.h"

static long handle_stat(struct call *call)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;
	struct statx found;

	long r = pin_subject(call, &pin);
	if (r == 0)
		r = backing_statx(call->rq.backing, pin.fd, &found);
	if (r == 0)
		volumes_convert(&call->fs->volumes, call->at.node->identity.volume, &found,
				&call->attributes);
	return r;
}

static long set_size(struct call *call, int fd)
{
	struct backing *backing = call->rq.backing;
	off_t size = (off_t)call->rq.record.size;

	if (call->at.handle)
		return backing_ftruncate(backing, fd, size);

	AUTO_CLOSE int writable =
		(int)BACKING_ASIDE(backing, open(proc_fd_path(fd).text, O_WRONLY | O_CLOEXEC));
	return writable < 0 ? writable : backing_ftruncate(backing, writable, size);
}

static long set_owner(struct call *call, int fd)
{
	const struct record_request *record = &call->rq.record;
	uid_t uid = record->set & SET_UID ? record->owner : (uid_t)-1;
	gid_t gid = record->set & SET_GID ? record->group : (gid_t)-1;
	long r = BACKING_SYSCALL(call->rq.backing, fchownat(fd, "", uid, gid, AT_EMPTY_PATH));
	if (r != -EPERM || record->set)
		return r;

	/*
	 * The kernel also sends an empty request before a write to a setuid file, by anyone who may
	 * write. That must not fail: the write itself will clear the bit.
	 */
	nodes_lock(&call->fs->nodes);
	bool is_open = !LIST_EMPTY(&call->at.node->handles);
	nodes_unlock(&call->fs->nodes);
	return is_open ? 0 : r;
}

/* A writeback cache turns "now", which anyone who may write can set, into the time by its clock. */
static bool is_touch(const struct timespec times[2])
{
	time_t now = time(NULL);

	return times[0].tv_nsec == UTIME_NOW && times[1].tv_nsec != UTIME_OMIT &&
	       times[1].tv_sec >= now - 1 && times[1].tv_sec <= now + 1;
}

static long set_times(struct call *call, int fd)
{
	/* With a writeback cache the kernel keeps the times, and stores them as whoever wrote. */
	bool for_kernel = call->fs->config->cache == CACHE_WRITEBACK;
	long r = for_kernel ? call_act_as_daemon(call) : 0;

	if (r == 0)
		r = BACKING_SYSCALL(call->rq.backing,
				    utimensat(AT_FDCWD, proc_fd_path(fd).text, call->times, 0));
	if (r == -EPERM && for_kernel && is_touch(call->times))
		r = BACKING_SYSCALL(call->rq.backing,
				    utimensat(AT_FDCWD, proc_fd_path(fd).text, NULL, 0));
	return r == -EPERM && for_kernel && !(call->rq.record.set & SET_ATIME) ? 0 : r;
}

/* The times come last, since the other changes move them. */
static long set_attributes(struct call *call, int fd)
{
	const struct record_request *record = &call->rq.record;
	long r = 0;

	if (record->set & SET_SIZE)
		r = set_size(call, fd);
	if (r == 0 && (record->set & (SET_UID | SET_GID) || !record->set))
		r = set_owner(call, fd);
	if (r == 0 && record->set & SET_MODE)
		r = BACKING_SYSCALL(call->rq.backing, chmod(proc_fd_path(fd).text, record->mode));
	if (r == 0 && record->set & (SET_ATIME | SET_MTIME))
		r = set_times(call, fd);
	return r;
}

static long handle_setattr(struct call *call)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;
	struct identity identity;

	long r = pin_subject(call, &pin);
	if (r == 0)
		r = set_attributes(call, pin.fd);
	if (r < 0)
		return r;
	return volumes_identify(&call->fs->volumes, call->rq.backing, pin.fd, &identity,
				&call->attributes);
}

static long handle_access(struct call *call)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;

	int r = pin_subject(call, &pin);
	if (r < 0)
		return r;
	return BACKING_SYSCALL(call->rq.backing,
			       access(proc_fd_path(pin.fd).text, (int)call->rq.record.flags));
}

static long handle_readlink(struct call *call)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;

	int r = pin_subject(call, &pin);
	if (r < 0)
		return r;
	return BACKING_SYSCALL(call->rq.backing,
			       readlinkat(pin.fd, "", call->rq.scratch, PATH_MAX - 1));
}

static long handle_statfs(struct call *call)
{
	AUTO_UNPIN struct pin pin = PIN_NONE;

	int r = pin_subject(call, &pin);
	return r < 0 ? r : BACKING_SYSCALL(call->rq.backing, fstatvfs(pin.fd, &call->space));
}

void on_getattr(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file)
{
	struct call call;

	call_init(&call, fuse, OP_STAT, node, file);
	call_serve(&call, handle_stat);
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

static void note_values(struct call *call, const struct stat *values, int which)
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
	struct record_request *record = &call->rq.record;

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
	call->times[0] = choose_time(values->st_atim, which & FUSE_SET_ATTR_ATIME,
				     which & FUSE_SET_ATTR_ATIME_NOW);
	call->times[1] = choose_time(values->st_mtim, which & FUSE_SET_ATTR_MTIME,
				     which & FUSE_SET_ATTR_MTIME_NOW);
}

void on_setattr(fuse_req_t fuse, fuse_ino_t node, struct stat *values, int which,
		struct fuse_file_info *file)
{
	struct call call;

	call_init(&call, fuse, name_setattr(which), node, file);
	note_values(&call, values, which);
	call.on_open_file = false;
	if (which & FUSE_SET_ATTR_SIZE)
		access_describe(&call, ACCESS_TRUNCATION, values->st_size, END_OF_ANY_FILE);

	/* A writeback cache stores a file's times on close, which may be inside execve(). */
	if (call.fs->config->cache == CACHE_WRITEBACK && call.rq.record.set == SET_MTIME)
		call.rq.cautious = true;
	call_serve(&call, handle_setattr);
}

void on_access(fuse_req_t fuse, fuse_ino_t node, int mask)
{
	struct call call;

	call_init(&call, fuse, OP_ACCESS, node, NULL);
	call_set_flags(&call, mask);
	call_serve(&call, handle_access);
}

void on_readlink(fuse_req_t fuse, fuse_ino_t node)
{
	struct call call;

	call_init(&call, fuse, OP_READLINK, node, NULL);
	call_serve(&call, handle_readlink);
}

void on_statfs(fuse_req_t fuse, fuse_ino_t node)
{
	struct call call;

	call_init(&call, fuse, OP_STATFS, node, NULL);
	call_serve(&call, handle_statfs);
}
