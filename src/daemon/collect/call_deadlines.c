/*
 * A program's own call is work in flight once it has lasted a while, and cannot be failed. Only the
 * time in which its thread waits for a store counts: it may be stopped, in a signal handler, or
 * gone on by a jump.
 */
#include "daemon/collect/state.h"
#include "daemon/watch/inquiry.h"

#define WATCHED_AFTER_NS (10 * NS_PER_MS)
#define LOOK_INTERVAL_NS (50 * NS_PER_MS)
#define INQUIRY_PATIENCE_NS (20 * NS_PER_MS)
#define MOST_WATCHED 16 /* of one thread, with those that have ended and are not drained yet */

/* A mount gives each such part of a transfer a deadline of its own. */
#define LARGE_BYTES MIB

struct watched_call {
	uint64_t flow;
	uint16_t number;
	uint64_t token;
	enum op op;
	int64_t offset;
	struct work work;

	/* Only the thread that keeps the deadlines uses these. */
	int64_t looked_ns;
	bool waits;
	uint64_t switches; /* its thread's, when it was last asked about */
	uint64_t io_print;
	uint64_t sleeps; /* its thread's, when the call last moved on */
	int64_t moved_ns;
};

/* Needs the notes' lock. */
static struct watched_call *find(struct span_thread *thread, const struct span_call *call)
{
	for (unsigned i = 0; i < thread->watched_count; i++) {
		struct watched_call *watched = &thread->watched[i];

		if (call->traits & CALL_ASYNCHRONOUS
			    ? watched->token == call->token && watched->op == call->request.op &&
				      watched->offset == call->request.offset
			    : watched->number == call->number)
			return watched;
	}
	return NULL;
}

static void forget(struct span_thread *thread, struct watched_call *watched)
{
	memmove(watched, watched + 1,
		(size_t)(thread->watched + --thread->watched_count - watched) * sizeof(*watched));
}

uint64_t calls_take_flow(struct span_thread *thread, const struct span_call *call)
{
	if (call->result.dur_ns < WATCHED_AFTER_NS / 2 && !(call->traits & CALL_ASYNCHRONOUS) &&
	    !(call->traits & CALL_OPENS))
		return 0;

	pthread_mutex_lock(&thread->spans->notes_lock);
	struct watched_call *watched = find(thread, call);
	uint64_t flow = watched ? watched->flow : 0;
	if (watched)
		forget(thread, watched);
	pthread_mutex_unlock(&thread->spans->notes_lock);
	return flow;
}

/* Needs the notes' lock. */
static struct watched_call *begin_watching(struct span_thread *thread, struct span_call *call)
{
	static const _Atomic enum via via = VIA_SHORTCUT;

	thread->watched = thread->watched ?: calloc(MOST_WATCHED, sizeof(*thread->watched));
	if (!thread->watched)
		return NULL;
	if (thread->watched_count == MOST_WATCHED)
		forget(thread, thread->watched);

	struct watched_call *watched = &thread->watched[thread->watched_count++];
	*watched = (struct watched_call){
		.number = call->number,
		.token = call->token,
		.op = call->request.op,
		.offset = call->request.offset,
		.work = {.record = &call->request,
			 .tid = thread->caller.tid,
			 .via = &via,
			 .is_asynchronous = call->traits & CALL_ASYNCHRONOUS},
	};
	monitor_begin(thread->spans->monitor, &watched->work);
	watched->flow = call->request.flow;
	return watched;
}

/* Copies the thread's innermost call and its notes, if it is old enough to need a flow. */
static bool find_work(struct span_thread *thread, int64_t now_ns, struct span_item *item,
		      struct watched_call *copy)
{
	unsigned level = CALL_DEPTH;

	while (level > 0 && !span_reader_is_calling(&thread->reader, level - 1))
		level--;
	if (level == 0 || !span_reader_call(&thread->reader, level - 1, now_ns, item) ||
	    item->call.result.dur_ns < WATCHED_AFTER_NS)
		return false;

	calls_sign(thread, &item->call);
	pthread_mutex_lock(&thread->spans->notes_lock);
	const struct watched_call *watched =
		find(thread, &item->call) ?: begin_watching(thread, &item->call);
	if (watched)
		*copy = *watched;
	pthread_mutex_unlock(&thread->spans->notes_lock);
	if (!watched)
		return false;
	item->call.request.flow = copy->flow;
	copy->work.record = &item->call.request;
	return true;
}

/* A stream's or a vector's size is known only at its end, and a listing may be a whole scandir().
 */
static bool has_parts(const struct record_request *request)
{
	return request->op == OP_READDIR ||
	       (op_table[request->op].moves &&
		(request->size > LARGE_BYTES || !(request->has & HAS_SIZE)));
}

/* The counters of I/O stand still within some calls, but the thread wakes for each part. */
static bool has_woken_for_parts(struct watched_call *watched, const struct sleep *sleep)
{
	int64_t now_ns = clock_now_ns();
	bool is_first = !watched->moved_ns || sleep->traits & SLEEP_POLLS;
	bool woke = !is_first && sleep_has_got_answers(sleep, sleep->sleeps - watched->sleeps,
						       now_ns - watched->moved_ns);

	if (is_first || woke || now_ns - watched->moved_ns > RETRY_GAP_NS) {
		watched->sleeps = sleep->sleeps;
		watched->moved_ns = now_ns;
	}
	return woke;
}

/* Returns whether it waits for a store. Sets *PROGRESS if a call of many parts has moved on. */
static bool look_at(const struct span_thread *thread, const struct span_call *call,
		    struct watched_call *watched, bool *progress)
{
	pid_t tid = thread->caller.tid;
	struct sleep sleep = sleep_read(tid);
	bool is_large = has_parts(&call->request);
	struct facts facts;

	sleep_locate(tid, &sleep);
	if (call->traits & CALL_HELD)
		return !(sleep.traits & SLEEP_STOPPED) &&
		       !(sleep.state == 'D' && inquiry_is_frozen(tid));

	/* Whoever waits for a lock that another holds can be interrupted, on every store. */
	if (call->request.wait) {
		watched->work.awaits_lock =
			sleep.state == 'S' || !sleep_is_for_store(&sleep, CALL_FILES);
		return !watched->work.awaits_lock && !inquiry_is_frozen(tid);
	}

	/* Another program holds the lease, but a mount too gives the open its deadline. */
	if (strstr(sleep.wchan, "break_lease"))
		return true;
	if (!sleep_is_for_store(&sleep, CALL_FILES))
		return false;
	if ((sleep.traits & (SLEEP_STORE | SLEEP_PAGE) && !is_large) ||
	    (watched->waits && sleep.switches == watched->switches))
		return true;

	int64_t until_ns = clock_now_ns() + INQUIRY_PATIENCE_NS;
	inquiry_finish(inquiry_start(thread->caller.process.pid, tid, until_ns), until_ns, &facts);
	*progress = is_large &&
		    (has_woken_for_parts(watched, &sleep) ||
		     (watched->io_print && facts.io_print && facts.io_print != watched->io_print));
	watched->io_print = facts.io_print;
	watched->switches = sleep.switches;

	/* Unless it is seen to be in something else, it is in this call. */
	bool in_call = facts.kind == CALL_ANY || facts.kind == CALL_ON_PATH ||
		       op_table[call->request.op].category == CATEGORY_LOCK;
	return !facts.frozen && sleep_is_for_store(&sleep, in_call ? CALL_FILES : facts.kind);
}

bool calls_keep_deadlines(struct span_thread *thread)
{
	struct round *round = &thread->spans->round;
	struct watched_call watched;
	struct span_item item;
	bool progress = false;

	if (!find_work(thread, round->now_ns, &item, &watched))
		return false;

	struct work *work = &watched.work;
	int64_t start_ns = work->record->start_ns;
	if (round->now_ns - watched.looked_ns > LOOK_INTERVAL_NS ||
	    timer_timeout_at(&work->timer, start_ns) <= round->now_ns) {
		watched.looked_ns = round->now_ns;
		watched.waits = look_at(thread, &item.call, &watched, &progress);
	}
	if (progress)
		work->timer.suspended_ns = round->now_ns - start_ns;

	/* As on a mount, a wait for a lock is slow like any other, and has a deadline only if
	 * asked. */
	bool is_bounded = config_timeout_ns(round->monitor->config, work->record->op, true) > 0;
	if (work->record->wait && !is_bounded && (work->timer.allowed_ns == 0) != work->awaits_lock)
		monitor_note_lock_wait(round->monitor, work, work->awaits_lock);
	if (watched.waits || work->awaits_lock) {
		round_examine(round, work);
	} else if (!progress) {
		work->timer.suspended_ns += round->now_ns - MAX(work->seen_ns, start_ns);
		work->seen_ns = round->now_ns;
	}

	pthread_mutex_lock(&thread->spans->notes_lock);
	struct watched_call *kept = find(thread, &item.call);
	if (kept)
		*kept = watched;
	pthread_mutex_unlock(&thread->spans->notes_lock);
	return true;
}

void spans_add_snapshots(struct spans *spans, struct snapshots *snapshots)
{
	struct span_thread *thread;
	struct watched_call watched;
	struct span_item item;

	if (!spans)
		return;
	pthread_rwlock_rdlock(&spans->lock);
	LIST_FOREACH(thread, &spans->threads, link)
		if (!span_thread_has_ended(thread) &&
		    find_work(thread, clock_now_ns(), &item, &watched))
			snapshots_add(snapshots, &watched.work, clock_now_ns());
	pthread_rwlock_unlock(&spans->lock);
}
