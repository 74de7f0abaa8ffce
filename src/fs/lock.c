/* Asking for, taking and waiting for locks. */
#include "fs/lock.h"

#include <fcntl.h>
#include <sys/file.h>

#include "fs/handlers.h"
#include "fs/stores.h"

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

static struct span span_of(const struct flock *lock)
{
	uint64_t start = lock->l_start;

	return (struct span){start, lock->l_len ? start + lock->l_len : SPAN_END};
}

static long set_lock(struct call *call, bool wait)
{
	long r = BACKING_SYSCALL(call->rq.backing,
				 locks_set(call->locker, call->lock.l_type, call->turn.span, wait));

	/* flock() drops the old lock before it looks for a conflict. */
	call->changed_locks |= r == 0 || call->locker->of_flock;
	return r;
}

static long wait_once(struct call *call)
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

static long wait_for_lock(struct call *call)
{
	struct turns *turns = &call->locker->turns;

	for (;;) {
		turn_step_aside(turns, &call->turn);
		long r = wait_once(call);
		if (!turn_resume(turns, &call->turn) || r < 0 || call->rq.abandoned)
			return r;

		/* Another call of the owner's may have come after the grant, and changed it. */
		r = set_lock(call, false);
		if (r != -EAGAIN)
			return r;
		if (!call->locker->of_flock)
			locks_restore(call);
	}
}

/*
 * What a conversion gives up, somebody else may take, and then it cannot be undone. So the store is
 * first asked for a lock that the owner has already: if it hangs, it does so in a harmless call.
 */
static void sound_store(struct call *call)
{
	struct lock_owner *owner = call->locker;
	struct span rest = call->turn.span;
	bool shared = call->lock.l_type == F_RDLCK;

	while ((shared || owner->of_flock) && rest.start < rest.end) {
		struct grant held = turns_first_grant(&owner->turns, rest);

		if (held.type == (shared ? F_WRLCK : F_RDLCK)) {
			BACKING_SYSCALL(call->rq.backing,
					locks_set(owner, held.type, held.span, false));
			return;
		}
		rest.start = held.span.end;
	}
}

static long take_lock(struct call *call)
{
	sound_store(call);
	if (call->rq.abandoned)
		return -ECANCELED;

	long r = set_lock(call, false);
	if (r != -EAGAIN)
		return r;
	if (call->rq.record.wait)
		return wait_for_lock(call);

	bool again;
	do {
		again = wait_for_release(call);
		r = set_lock(call, false);
	} while (r == -EAGAIN && again && !call->rq.abandoned);
	return r;
}

static long handle_lock(struct call *call)
{
	if (call->rq.abandoned)
		return -ECANCELED;

	call->at.handle->took_locks = true;
	call->locker = locks_obtain_owner(call);
	if (!call->locker)
		return -ENOLCK;

	call->turn = (struct turn){.rq = &call->rq, .span = span_of(&call->lock)};
	long r = turn_begin(&call->locker->turns, &call->turn, false);
	if (r < 0)
		return r;

	r = take_lock(call);
	if (r < 0 && r != -EAGAIN)
		locks_restore(call);
	return r;
}

/* There is nothing to give up, but a Lustre without locks refuses even that. */
static long unlock_nothing(struct call *call)
{
	struct flock any = {.l_type = F_RDLCK};

	if (volumes_type(&call->fs->volumes, call->at.node) != LUSTRE_TYPE)
		return 0;

	long r = BACKING_SYSCALL(call->rq.backing, fcntl(call->at.handle->fd, F_OFD_GETLK, &any));
	return r == -ENOSYS ? r : 0;
}

static long handle_unlock(struct call *call)
{
	call->locker = locks_find_owner(call);
	if (!call->locker)
		return unlock_nothing(call);
	return locks_drop(call, call->locker, span_of(&call->lock));
}

void locks_confirm(struct call *call, long result)
{
	struct lock_owner *owner = call->locker;

	if (!call->turn.begun)
		return;

	/* An flock() that met a conflict has lost its old lock, as it would without us. */
	struct grant grant = {call->turn.span, result == 0 ? call->lock.l_type : (short)F_UNLCK,
			      clock_now_ns(), call->at.handle->flow};
	if (call->changed_locks)
		turns_set_grant(&owner->turns, &grant);
	owner->open_flow = grant.open_flow;
	turn_end(&owner->turns, &call->turn);
}

void locks_undo(struct call *call)
{
	if (!call->turn.begun)
		return;
	locks_restore(call);
	turn_end(&call->locker->turns, &call->turn);
}

static void note_kind(struct call *call, bool unlock, bool shared, bool wait)
{
	call->rq.record.lock = unlock ? "unlock" : shared ? "read" : "write";
	call->rq.record.wait = wait && !unlock;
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
	call_serve(&call, lock->l_type == F_UNLCK ? handle_unlock : handle_lock);
}

void on_flock(fuse_req_t fuse, fuse_ino_t node, struct fuse_file_info *file, int operation)
{
	bool unlock = operation & LOCK_UN;
	bool shared = operation & LOCK_SH;
	struct call call;

	call_init(&call, fuse, OP_FLOCK, node, file);
	call.lock_owner = call.at.handle->flow;
	call.lock.l_type = unlock ? F_UNLCK : shared ? F_RDLCK : F_WRLCK;
	note_kind(&call, unlock, shared, !(operation & LOCK_NB));
	call_serve(&call, unlock ? handle_unlock : handle_lock);
}
