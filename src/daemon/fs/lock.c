/* Asking for, taking and waiting for locks. */
#include "daemon/fs/lock.h"

#include <fcntl.h>
#include <sys/file.h>

#include "daemon/fs/coherence.h"
#include "daemon/fs/handlers.h"
#include "daemon/fs/stores.h"

#define RELEASE_LAG_NS (50 * NS_PER_MS)

/*
 * The kernel lets the last close() return before it tells us, and with it go flock and OFD locks.
 * So a conflict is not believed at once while a handle with locks has only just been closed.
 */
static bool wait_for_release(struct fs_request *req)
{
	const struct handle *handle;
	int64_t since_ns = clock_now_ns() - RELEASE_LAG_NS;
	bool expected = false;

	nodes_lock(&req->fs->nodes);
	LIST_FOREACH(handle, &req->at.node->handles, link)
		expected |= handle != req->at.handle && handle->took_locks &&
			    (handle->closed_ns > since_ns || handle->unlocking) &&
			    handle->closed_ns < req->rq.record.start_ns;
	nodes_unlock(&req->fs->nodes);
	if (expected)
		clock_sleep_ns(NS_PER_MS / 4);
	return expected && !req->rq.abandoned;
}

static long query(struct fs_request *req, int fd, const struct flock *asked)
{
	req->lock = *asked;
	return BACKING_SYSCALL(req->rq.backing, fcntl(fd, F_OFD_GETLK, &req->lock));
}

static long handle_getlk(struct fs_request *req)
{
	const struct flock asked = req->lock;
	long r;

	req->locker = locks_find_owner(req);
	int fd = req->locker ? req->locker->fd : req->at.handle->fd;
	bool again;
	do {
		again = wait_for_release(req);
		r = query(req, fd, &asked);
	} while (r == 0 && req->lock.l_type != F_UNLCK && again);

	if (r == 0 && req->lock.l_type != F_UNLCK && req->lock.l_pid <= 0)
		req->lock.l_pid = locks_find_holder(req, &req->lock);
	return r;
}

static struct byte_range span_of(const struct flock *lock)
{
	uint64_t start = lock->l_start;

	return (struct byte_range){start, lock->l_len ? start + lock->l_len : SPAN_END};
}

static long set_lock(struct fs_request *req, bool wait)
{
	long r = BACKING_SYSCALL(req->rq.backing,
				 locks_set(req->locker, req->lock.l_type, req->turn.span, wait));

	/* flock() drops the old lock before it looks for a conflict. */
	req->changed_locks |= r == 0 || req->locker->of_flock;
	return r;
}

static long wait_once(struct fs_request *req)
{
	struct lock_waiter waiter;

	long r = locks_begin_waiting(req, &waiter) ?: request_begin_wait(&req->rq);
	if (r == 0) {
		do
			r = request_should_stop(&req->rq) ? -EINTR : set_lock(req, true);
		while (r == -EINTR && !request_should_stop(&req->rq));
		request_end_wait(&req->rq);
	}
	locks_end_waiting(&waiter);
	return r;
}

static long wait_for_lock(struct fs_request *req)
{
	struct turns *turns = &req->locker->turns;

	for (;;) {
		turn_step_aside(turns, &req->turn);
		long r = wait_once(req);
		if (!turn_resume(turns, &req->turn) || r < 0 || req->rq.abandoned)
			return r;

		/* Another call of the owner's may have come after the held lock, and changed it. */
		r = set_lock(req, false);
		if (r != -EAGAIN)
			return r;
		if (!req->locker->of_flock)
			locks_restore(req);
	}
}

/*
 * What a conversion gives up, somebody else may take, and then it cannot be undone. So the store is
 * first asked for a lock that the owner has already: if it hangs, it does so in a harmless call.
 */
static void sound_store(struct fs_request *req)
{
	struct lock_owner *owner = req->locker;
	struct byte_range rest = req->turn.span;
	bool shared = req->lock.l_type == F_RDLCK;

	while ((shared || owner->of_flock) && rest.start < rest.end) {
		struct held_lock held = turns_first_held(&owner->turns, rest);

		if (held.type == (shared ? F_WRLCK : F_RDLCK)) {
			BACKING_SYSCALL(req->rq.backing,
					locks_set(owner, held.type, held.span, false));
			return;
		}
		rest.start = held.span.end;
	}
}

/* An flock() gives up the lock that it has before it takes another. */
static bool may_weaken(struct fs_request *req)
{
	return (req->lock.l_type != F_WRLCK || req->locker->of_flock) &&
	       turns_hold_any(&req->locker->turns, span_of(&req->lock));
}

static long take_lock(struct fs_request *req)
{
	long r = may_weaken(req) ? coherence_publish(req) : 0;
	if (r < 0)
		return r;

	sound_store(req);
	if (req->rq.abandoned)
		return -ECANCELED;

	r = set_lock(req, false);
	if (r != -EAGAIN)
		return r;
	if (req->rq.record.wait)
		return wait_for_lock(req);

	bool again;
	do {
		again = wait_for_release(req);
		r = set_lock(req, false);
	} while (r == -EAGAIN && again);
	return r;
}

static long handle_lock(struct fs_request *req)
{
	if (req->rq.abandoned)
		return -ECANCELED;

	req->at.handle->took_locks = true;
	req->locker = locks_obtain_owner(req);
	if (!req->locker)
		return -ENOLCK;

	req->turn = (struct turn){.rq = &req->rq, .span = span_of(&req->lock)};
	long r = turn_begin(&req->locker->turns, &req->turn, false);
	if (r < 0)
		return r;

	r = take_lock(req);
	if (r == 0 && !req->rq.abandoned)
		r = coherence_refresh(req);
	if (r < 0 && r != -EAGAIN)
		locks_restore(req);
	return r;
}

/* There is nothing to give up, but a Lustre without locks refuses even that. */
static long unlock_nothing(struct fs_request *req)
{
	struct flock any = {.l_type = F_RDLCK};

	if (volumes_type(&req->fs->volumes, req->at.node) != LUSTRE_TYPE)
		return 0;

	long r = BACKING_SYSCALL(req->rq.backing, fcntl(req->at.handle->fd, F_OFD_GETLK, &any));
	return r == -ENOSYS ? r : 0;
}

static long handle_unlock(struct fs_request *req)
{
	req->locker = locks_find_owner(req);
	if (!req->locker)
		return unlock_nothing(req);

	int published = may_weaken(req) ? coherence_publish(req) : 0;
	return locks_drop(req, req->locker, span_of(&req->lock)) ?: published;
}

void locks_confirm(struct fs_request *req, long result)
{
	struct lock_owner *owner = req->locker;

	if (!req->turn.begun)
		return;

	/* An flock() that met a conflict has lost its old lock, as it would without us. */
	struct held_lock held = {req->turn.span, result == 0 ? req->lock.l_type : (short)F_UNLCK,
				 clock_now_ns(), req->at.handle->flow};
	if (req->changed_locks)
		turns_set_held(&owner->turns, &held);
	owner->open_flow = held.open_flow;
	turn_end(&owner->turns, &req->turn);
}

void locks_undo(struct fs_request *req)
{
	if (!req->turn.begun)
		return;
	locks_restore(req);
	turn_end(&req->locker->turns, &req->turn);
}

static void note_kind(struct fs_request *req, bool unlock, bool shared, bool wait)
{
	req->rq.record.lock = unlock ? "unlock" : shared ? "read" : "write";
	req->rq.record.wait = wait && !unlock;
}

static void note_range(struct fs_request *req, const struct fuse_file_info *file,
		       const struct flock *lock, bool wait)
{
	note_kind(req, lock->l_type == F_UNLCK, lock->l_type == F_RDLCK, wait);
	req_set_range(req, lock->l_start, lock->l_len);
	req->lock_owner = file->lock_owner;
	req->lock = *lock;
	req->lock.l_pid = 0; /* as OFD locks require */
}

void on_getlk(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file, struct flock *lock)
{
	struct fs_request req;

	req_init(&req, fuse, OP_GETLK, node, file);
	note_range(&req, file, lock, false);
	req_serve(&req, handle_getlk);
}

void on_setlk(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file, struct flock *lock,
	      int wait)
{
	struct fs_request req;

	req_init(&req, fuse, OP_SETLK, node, file);
	note_range(&req, file, lock, wait);
	req_serve(&req, lock->l_type == F_UNLCK ? handle_unlock : handle_lock);
}

void on_flock(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file, int operation)
{
	bool unlock = operation & LOCK_UN;
	bool shared = operation & LOCK_SH;
	struct fs_request req;

	req_init(&req, fuse, OP_FLOCK, node, file);
	req.lock_owner = req.at.handle->flow;
	req.lock.l_type = unlock ? F_UNLCK : shared ? F_RDLCK : F_WRLCK;
	note_kind(&req, unlock, shared, !(operation & LOCK_NB));
	req_serve(&req, unlock ? handle_unlock : handle_lock);
}
