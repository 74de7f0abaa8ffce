/* Brings the store's locks into line with what their owner was granted. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>

#include "daemon/fs/lock.h"

int locks_set(const struct lock_owner *owner, short type, struct byte_range span, bool wait)
{
	if (owner->of_flock) {
		int how = type == F_UNLCK ? LOCK_UN : type == F_RDLCK ? LOCK_SH : LOCK_EX;

		return flock(owner->fd, how | (wait ? 0 : LOCK_NB));
	}

	struct flock lock = {
		.l_type = type,
		.l_start = (off_t)span.start,
		.l_len = span.end == SPAN_END ? 0 : (off_t)(span.end - span.start),
	};
	return fcntl(owner->fd, wait ? F_OFD_SETLKW : F_OFD_SETLK, &lock);
}

/* Which held locks an unlock is meant for. */
struct scope {
	int64_t until_ns;
	uint64_t open_flow; /* or 0 for any */
};

static bool is_spared(const struct held_lock *held, struct scope scope)
{
	return held->type != F_UNLCK && (held->at_ns > scope.until_ns ||
					 (scope.open_flow && held->open_flow != scope.open_flow));
}

/* The first held lock in SPAN that is outside SCOPE, or nothing at its end. */
static struct byte_range first_spared(struct lock_owner *owner, struct byte_range span,
				      struct scope scope)
{
	while (span.start < span.end) {
		struct held_lock held = turns_first_held(&owner->turns, span);

		if (is_spared(&held, scope))
			return held.span;
		span.start = held.span.end;
	}
	return span;
}

/* Fails as a system call does. */
static int drop(struct lock_owner *owner, struct request *rq, struct byte_range span,
		struct scope scope)
{
	struct turn turn = {.rq = rq, .span = span};
	int error = -turn_begin(&owner->turns, &turn, true);

	while (turn.begun && span.start < span.end) {
		struct byte_range spared = first_spared(owner, span, scope);
		struct held_lock gap = {.span = {span.start, spared.start}, .type = F_UNLCK};

		if (gap.span.start < gap.span.end) {
			if (locks_set(owner, F_UNLCK, gap.span, false) < 0)
				error = errno;
			turns_set_held(&owner->turns, &gap);
		}
		span.start = spared.end;
	}
	turn_end(&owner->turns, &turn);
	errno = error;
	return error ? -1 : 0;
}

long locks_drop(struct fs_request *req, struct lock_owner *owner, struct byte_range span)
{
	struct scope scope = {.until_ns = req->rq.record.start_ns};

	return BACKING_SYSCALL(req->rq.backing, drop(owner, &req->rq, span, scope));
}

void locks_drop_handle(struct lock_owner *owner, const struct handle *handle)
{
	drop(owner, NULL, WHOLE_FILE, (struct scope){INT64_MAX, handle->flow});
}

/* Somebody took the lock while the call had it converted. Notes what is left of it. */
static void concede(struct fs_request *req, struct held_lock held, int error)
{
	struct lock_owner *owner = req->locker;
	const struct record_request *record = &req->rq.record;

	/* An flock() that fails to convert a lock drops it. */
	bool shared = held.type == F_WRLCK && locks_set(owner, F_RDLCK, held.span, false) == 0;
	held.type = shared ? F_RDLCK : F_UNLCK;
	turns_set_held(&owner->turns, &held);
	if (req->rq.abandoned)
		log_message(req->fs->log,
			    "a late '%s' cost its owner a lock (%s): %s, pid %d, flow %" PRIu64,
			    op_table[record->op].name,
			    error == EAGAIN ? "another holds it now" : strerror(error),
			    record->path ? record->path : "?", record->pid, record->flow);
}

void locks_restore(struct fs_request *req)
{
	struct lock_owner *owner = req->locker;
	struct byte_range rest = req->turn.span;

	while (req->changed_locks && rest.start < rest.end) {
		struct held_lock held = turns_first_held(&owner->turns, rest);
		long r = BACKING_ASIDE(req->rq.backing,
				       locks_set(owner, held.type, held.span, false));

		if (r < 0 && held.type != F_UNLCK)
			concede(req, held, (int)-r);
		rest.start = held.span.end;
	}
	req->changed_locks = false;
}
