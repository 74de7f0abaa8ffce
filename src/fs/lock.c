/* Asking for, taking and waiting for locks. */
#include "fs/lock.h"

#include <fcntl.h>
#include <sys/file.h>

#include "fs/handlers.h"

#define RELEASE_LAG_NS (50 * NS_PER_MS)

/*
 * The kernel lets the last close() return before it tells us, and with it go flock and OFD locks.
 * So a conflict is not believed at once while a handle with locks has only just been closed.
 */
static bool wait_for_release(struct call *call)
{
	const struct handle *handle;
	int64_t since_ns = clock_now_ns() - RELEASE_LAG_NS;
	bool expected = false;

	nodes_lock(&call->fs->nodes);
	LIST_FOREACH(handle, &call->at.node->handles, link)
		expected |= handle != call->at.handle && handle->took_locks &&
			    handle->closed_ns > since_ns &&
			    handle->closed_ns < call->rq.record.start_ns;
	nodes_unlock(&call->fs->nodes);
	if (expected)
		clock_sleep_ns(NS_PER_MS / 4);
	return expected;
}

static long query(struct call *call, int fd, const struct flock *asked)
{
	call->lock = *asked;
	return BACKING_SYSCALL(call->rq.backing, fcntl(fd, F_OFD_GETLK, &call->lock));
}

static long handle_getlk(struct call *call)
{
	const struct flock asked = call->lock;
	long r;

	call->locker = locks_find_owner(call);
	int fd = call->locker ? call->locker->fd : call->at.handle->fd;
	bool again;
	do {
		again = wait_for_release(call);
		r = query(call, fd, &asked);
	} while (r == 0 && call->lock.l_type != F_UNLCK && again);

	if (r == 0 && call->lock.l_type != F_UNLCK && call->lock.l_pid <= 0)
		call->lock.l_pid = locks_find_holder(call, &call->lock);
	return r;
}

static long set_lock(struct call *call, bool wait)
{
	struct backing *backing = call->rq.backing;

	if (call->rq.record.op == OP_FLOCK)
		return BACKING_SYSCALL(
			backing, flock(call->at.handle->fd, call->flags | (wait ? 0 : LOCK_NB)));
	return BACKING_SYSCALL(
		backing, fcntl(call->locker->fd, wait ? F_OFD_SETLKW : F_OFD_SETLK, &call->lock));
}

static long wait_for_lock(struct call *call)
{
	long r = request_begin_wait(&call->rq);
	if (r < 0)
		return r;

	do
		r = request_should_stop(&call->rq) ? -EINTR : set_lock(call, true);
	while (r == -EINTR && !request_should_stop(&call->rq));
	request_end_wait(&call->rq);
	return r;
}

static long take_lock(struct call *call)
{
	call->at.handle->took_locks = true;

	long r = set_lock(call, false);
	if (r != -EAGAIN)
		return r;
	if (call->rq.record.wait)
		return wait_for_lock(call);

	bool again;
	do {
		again = wait_for_release(call);
		r = set_lock(call, false);
	} while (r == -EAGAIN && again);
	return r;
}

static long handle_setlk(struct call *call)
{
	if (call->lock.l_type == F_UNLCK) {
		call->locker = locks_find_owner(call);
		return call->locker ? set_lock(call, false) : 0;
	}

	long r = locks_obtain_owner(call, &call->locker);
	if (r < 0)
		return r;

	r = take_lock(call);
	call->locker->takers--;
	return r;
}

static long handle_flock(struct call *call)
{
	return call->flags == LOCK_UN ? set_lock(call, false) : take_lock(call);
}

void locks_undo(struct call *call)
{
	if (call->rq.essential)
		return;
	call->flags = LOCK_UN;
	call->lock.l_type = F_UNLCK;
	set_lock(call, false);
}

static void note_kind(struct call *call, bool unlock, bool shared, bool wait)
{
	call->rq.record.lock = unlock ? "unlock" : shared ? "read" : "write";
	call->rq.record.wait = wait && !unlock;
	call->rq.essential = unlock;
}

static void note_range(struct call *call, const struct fuse_file_info *file,
		       const struct flock *lock, bool wait)
{
	note_kind(call, lock->l_type == F_UNLCK, lock->l_type == F_RDLCK, wait);
	call_set_range(call, lock->l_start, lock->l_len);
	call->lock_owner = file->lock_owner;
	call->lock = *lock;
	call->lock.l_pid = 0; /* as OFD locks require */
}

void on_getlk(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file, struct flock *lock)
{
	struct call call;

	call_init(&call, fuse, OP_GETLK, node, file);
	note_range(&call, file, lock, false);
	call_serve(&call, handle_getlk);
}

void on_setlk(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file, struct flock *lock,
	      int wait)
{
	struct call call;

	call_init(&call, fuse, OP_SETLK, node, file);
	note_range(&call, file, lock, wait);
	call_serve(&call, handle_setlk);
}

void on_flock(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file, int operation)
{
	struct call call;

	call_init(&call, fuse, OP_FLOCK, node, file);
	call.flags = operation & ~LOCK_NB;
	note_kind(&call, call.flags == LOCK_UN, call.flags == LOCK_SH, !(operation & LOCK_NB));
	call_serve(&call, handle_flock);
}
