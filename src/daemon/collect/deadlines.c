/* An open span with a deadline is work in flight, which is never slow and cannot be failed. */
#include "base/clock.h"
#include "daemon/collect/state.h"
#include "daemon/watch/inquiry.h"

/* How often a thread is looked at in /proc: so many times in its deadline, within limits. */
#define LOOKS 16
#define LONGEST_LOOK_INTERVAL_NS NS_PER_S

struct span_timer {
	uint64_t flow;
	struct work work;
};

/* By a signal, a debugger, or the freezer of a cgroup that we are not in. */
static bool is_stopped(pid_t tid)
{
	struct sleep sleep = sleep_read(tid);

	sleep_locate(tid, &sleep);
	return sleep.traits & SLEEP_STOPPED || (sleep.state == 'D' && inquiry_is_frozen(tid));
}

/* Returns whether the thread was stopped for the time that has passed since the last round. */
static bool look_at(struct span_thread *thread, const struct work *work, int64_t now_ns)
{
	int64_t interval_ns = MIN(work->timer.allowed_ns / LOOKS, LONGEST_LOOK_INTERVAL_NS);
	bool due = timer_timeout_at(&work->timer, work->record->start_ns) <= now_ns;

	if (thread->looked_ns != now_ns &&
	    (due || now_ns - MAX(thread->looked_ns, work->record->start_ns) >= interval_ns)) {
		thread->looked_ns = now_ns;
		thread->stopped = is_stopped(thread->caller.tid);
	}
	return thread->stopped && thread->looked_ns >= work->record->start_ns;
}

static void examine(struct span_thread *thread, unsigned level, int64_t last_round_ns)
{
	struct round *round = &thread->spans->round;
	struct span_timer *timer = &thread->timers[level];
	struct work *work = &timer->work;
	struct span_item item;

	if (!span_reader_frame(&thread->reader, level, round->now_ns, &item) || !item.deadline_ns)
		return;

	struct record_request record = {
		.name = item.record.name,
		.flow = item.record.flow,
		.span = span_ends_resolve(thread->spans, thread, item.record.span, round->now_ns),
		.start_ns = item.record.start_ns,
		.pid = thread->caller.process.pid,
		.tid = thread->caller.tid,
		.rank = thread->caller.process.rank,
	};
	if (timer->flow != record.flow)
		*timer = (struct span_timer){record.flow,
					     {.tid = record.tid, .timer.told_slow = true}};
	if (work->timer.allowed_ns != item.deadline_ns) {
		work->timer.allowed_ns = item.deadline_ns;
		work->timer.told_timeout = false;
	}
	if (work->timer.told_timeout)
		return;

	/* A span may get its deadline late, and that we had not seen it is then no suspension. */
	work->seen_ns = last_round_ns;
	work->record = &record;
	if (look_at(thread, work, round->now_ns))
		work->timer.suspended_ns += round->now_ns - MAX(work->seen_ns, record.start_ns);
	else
		round_examine(round, work);
	work->record = NULL;
}

static void examine_thread(struct span_thread *thread, int64_t last_round_ns)
{
	const struct span_frame *frames = thread->reader.memory->frames;

	if (!thread->timers)
		thread->timers = calloc(SPAN_FRAMES, sizeof(*thread->timers));
	FOR_EACH_LEVEL(level, &thread->reader)
		if (thread->timers && frames[level].deadline_ns)
			examine(thread, level, last_round_ns);
}

bool spans_keep_deadlines(struct spans *spans)
{
	int64_t last_round_ns = spans->round.now_ns;
	struct span_thread *thread;
	bool any = false;

	round_begin(&spans->round);
	pthread_rwlock_rdlock(&spans->lock);
	LIST_FOREACH(thread, &spans->threads, link) {
		if (span_thread_has_ended(thread))
			continue;
		any |= calls_keep_deadlines(thread);
		if (!thread->reader.memory->has_deadlines)
			continue;
		examine_thread(thread, last_round_ns);
		any = true;
	}
	pthread_rwlock_unlock(&spans->lock);
	round_end(&spans->round);
	return any;
}
