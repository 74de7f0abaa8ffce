/*
 * An open span with a deadline is work in flight, which is never slow and cannot be failed. A
 * library's call can be slow too, but has a real deadline only if the user gives it one.
 */
#include "base/clock.h"
#include "base/json.h"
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
	int64_t interval_ns =
		MIN((work->timer.allowed_ns ?: INT64_MAX) / LOOKS, LONGEST_LOOK_INTERVAL_NS);
	bool due = timer_timeout_at(&work->timer, work->record->start_ns) <= now_ns;

	if (thread->looked_ns != now_ns &&
	    (due || now_ns - MAX(thread->looked_ns, work->record->start_ns) >= interval_ns)) {
		thread->looked_ns = now_ns;
		thread->stopped = is_stopped(thread->caller.tid);
	}
	return thread->stopped && thread->looked_ns >= work->record->start_ns;
}

static int64_t library_allowed_ns(const struct config *config)
{
	return config->timeouts.library_ns ?: config->timeouts.general_ns;
}

/* Most calls end long before anybody need look at them. */
static bool is_long_library_call(const struct span_thread *thread, unsigned level)
{
	const struct config *config = thread->spans->monitor->config;
	int64_t limit_ns =
		MIN(config->slow_ns ?: INT64_MAX, library_allowed_ns(config) ?: INT64_MAX);
	int64_t start_ns = span_reader_library_start(&thread->reader, level);

	return start_ns > 0 && thread->spans->round.now_ns - start_ns >=
				       MIN(limit_ns / LOOKS, LONGEST_LOOK_INTERVAL_NS);
}

/* Of nested calls the innermost gets the message, and a collective gets one for all its ranks. */
static void examine_library_call(struct span_thread *thread, unsigned level, struct work *work,
				 const struct record_span *span)
{
	struct spans *spans = thread->spans;
	struct timer before = work->timer;
	struct collective collective;
	bool is_collective = collective_of(span, &collective);

	work->ends_run = spans->monitor->config->timeouts.library_ns > 0;
	work->may_be_right = !work->ends_run;
	work->is_quiet =
		is_collective && !collectives_is_first(spans, &collective, before.told_slow);
	FOR_EACH_LEVEL(inner, &thread->reader)
		work->is_quiet |=
			!is_collective && inner > level && is_long_library_call(thread, inner);
	round_examine(&spans->round, work);
	if (is_collective && !work->is_quiet &&
	    (before.told_slow != work->timer.told_slow ||
	     before.told_timeout != work->timer.told_timeout))
		collectives_note_told(spans, &collective, before.told_slow);
}

static void examine(struct span_thread *thread, unsigned level, bool is_library,
		    int64_t last_round_ns)
{
	struct round *round = &thread->spans->round;
	struct span_timer *timer = &thread->timers[level];
	struct work *work = &timer->work;
	struct span_item item;

	if (!span_reader_frame(&thread->reader, level, round->now_ns, &item) ||
	    (!item.deadline_ns && !is_library))
		return;

	int64_t allowed_ns =
		is_library ? library_allowed_ns(round->monitor->config) : item.deadline_ns;
	struct record_request record = {
		.name = item.record.name,
		.comp = is_library ? item.record.comp : NULL,
		.values = item.record.values,
		.value_count = item.record.value_count,
		.flow = item.record.flow,
		.span = span_ends_resolve(thread->spans, thread, item.record.span, round->now_ns),
		.start_ns = item.record.start_ns,
		.pid = thread->caller.process.pid,
		.tid = thread->caller.tid,
		.rank = thread->caller.process.rank,
	};
	if (timer->flow != record.flow)
		*timer = (struct span_timer){record.flow,
					     {.tid = record.tid, .timer.told_slow = !is_library}};
	if (work->timer.allowed_ns != allowed_ns) {
		work->timer.allowed_ns = allowed_ns;
		work->timer.told_timeout = false;
	}
	if (work->timer.told_timeout)
		return;

	/* A span may get its deadline late, and that we had not seen it is then no suspension. */
	work->seen_ns = last_round_ns;
	work->record = &record;
	if (look_at(thread, work, round->now_ns))
		work->timer.suspended_ns += round->now_ns - MAX(work->seen_ns, record.start_ns);
	else if (is_library)
		examine_library_call(thread, level, work, &item.record);
	else
		round_examine(round, work);
	work->record = NULL;
}

/* Returns whether it has any span to watch. */
static bool examine_thread(struct span_thread *thread, int64_t last_round_ns)
{
	const struct span_memory *memory = thread->reader.memory;
	bool any = memory->has_deadlines;

	if (!any && !thread->spans->monitor->config->libraries)
		return false;
	FOR_EACH_LEVEL(level, &thread->reader) {
		bool has_deadline = memory->frames[level].deadline_ns;

		if (!has_deadline && !is_long_library_call(thread, level))
			continue;
		any = true;
		thread->timers = thread->timers ?: calloc(SPAN_FRAMES, sizeof(*thread->timers));
		if (thread->timers)
			examine(thread, level, !has_deadline, last_round_ns);
	}
	return any;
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
		any |= examine_thread(thread, last_round_ns);
	}
	pthread_rwlock_unlock(&spans->lock);

	/* Before an abort ends the ranks. */
	AUTO_JSON json_t *collectives = collectives_take_news(spans);
	round_end(&spans->round);
	collectives_tell(spans, collectives);
	return any;
}
