/*
 * Finds a cycle of the mount's callers that wait for each other's record locks. The store cannot:
 * to it they are OFD locks, among which the kernel looks for none.
 */
#include <fcntl.h>

#include "base/proc.h"
#include "daemon/fs/lock.h"

#define LONGEST_CYCLE 64

struct search {
	struct fs *fs;
	const struct lock_waiter *first;
	uint64_t number;
	pid_t threads[LONGEST_CYCLE];
	size_t length;
};

static bool hinders(struct lock_owner *holder, const struct fs_request *req)
{
	struct byte_range rest = req->turn.span;

	while (!holder->of_flock && holder != req->locker && rest.start < rest.end) {
		struct held_lock held = turns_first_held(&holder->turns, rest);

		if (held.type == F_WRLCK || (held.type == F_RDLCK && req->lock.l_type == F_WRLCK))
			return true;
		rest.start = held.span.end;
	}
	return false;
}

/* Whether WAITER waits, perhaps through others, for the first. Needs the table's lock. */
static bool leads_back(struct search *search,
		       struct lock_waiter *waiter) // NOLINT(misc-no-recursion)
{
	const struct fs_request *req = waiter->req;
	struct lock_owner *holder;
	struct lock_waiter *next;

	if (waiter->searched == search->number || search->length == LONGEST_CYCLE ||
	    request_should_stop(&req->rq))
		return false;

	waiter->searched = search->number;
	search->threads[search->length++] = (pid_t)req->rq.header->pid;
	LIST_FOREACH(holder, &req->at.node->lock_owners, link) {
		/* Two owners in one process are not both that process. */
		if ((holder->pid != 0 && holder->pid == req->locker->pid) || !hinders(holder, req))
			continue;
		if (holder->id == search->first->req->lock_owner)
			return true;
		LIST_FOREACH(next, &search->fs->lock_waiters, link)
			if (next->req->lock_owner == holder->id && leads_back(search, next))
				return true;
	}
	search->length--;
	return false;
}

/* FUSE does not say. The thread's arguments show only once it sleeps, and to who may trace it. */
static bool asks_for_ofd_lock(pid_t tid)
{
	char line[256] = "";

	for (int tries = 0; tries < 100 && proc_is_runnable(tid); tries++)
		clock_sleep_ns(NS_PER_MS);
	proc_read_line(tid, "syscall", line, sizeof(line));

	char *at = line;
	unsigned long words[3]; /* the call's number, the descriptor and the command */
	for (size_t i = 0; i < COUNT_OF(words); i++)
		words[i] = strtoul(at, &at, 0);
	return words[2] == F_OFD_SETLKW;
}

int locks_begin_waiting(struct fs_request *req, struct lock_waiter *waiter)
{
	struct fs *fs = req->fs;
	struct search search = {.fs = fs, .first = waiter};

	*waiter = (struct lock_waiter){.req = req};
	if (req->locker->of_flock)
		return 0;

	nodes_lock(&fs->nodes);
	search.number = req->rq.record.flow;
	bool cycle = leads_back(&search, waiter);
	if (!cycle)
		LIST_INSERT_HEAD(&fs->lock_waiters, waiter, link);
	waiter->listed = !cycle;
	nodes_unlock(&fs->nodes);

	/* Any thread can give up an OFD lock, so such a cycle may yet open, and the kernel waits.
	 */
	for (size_t i = 0; cycle && i < search.length; i++)
		cycle = !asks_for_ofd_lock(search.threads[i]);
	return cycle ? -EDEADLK : 0;
}

void locks_end_waiting(struct lock_waiter *waiter)
{
	if (!waiter->listed)
		return;
	nodes_lock(&waiter->req->fs->nodes);
	LIST_REMOVE(waiter, link);
	nodes_unlock(&waiter->req->fs->nodes);
}
