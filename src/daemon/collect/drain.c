/* From the threads' queues to the trace. */
#include <inttypes.h>
#include <signal.h>

#include "base/clock.h"
#include "base/describe.h"
#include "base/thread.h"
#include "base/units.h"
#include "daemon/collect/state.h"
#include "daemon/trace/spans.h"

#define TICK_NS (5 * NS_PER_MS)
#define BUSY_TICK_NS (NS_PER_MS / 2)
#define PASS_BYTES (SPAN_QUEUE_BYTES / 4) /* that a queue should gain between two passes */
#define CATCH_UP_NS (200 * NS_PER_MS)
#define SWEEP_INTERVAL_NS NS_PER_S
#define COMPLAINT_INTERVAL_NS (60 * NS_PER_S)

/* One thread's turn in a pass. */
struct turn {
	struct span_thread *thread;
	bool recording;
	bool announced;
	uint64_t taken;
	struct tally calls;
	struct span_item *open; /* copies of its frames, if they are to be recorded */
	unsigned open_count;
};

static void debug(const struct monitor *monitor, const struct span_item *item)
{
	const struct record_span *span = &item->record;
	struct record_request request = {
		.name = span->name, .flow = span->flow, .pid = span->pid, .rank = span->rank};

	if (item->kind == SPAN_ENTRY_START)
		log_debug(monitor->log, "start '%s': %s", span->name,
			  request_describe(&request, tracer_host(monitor->tracer)).text);
	else if (item->kind == SPAN_ENTRY_SPAN)
		log_debug(monitor->log, "end '%s' after %s%s: span, flow %" PRIu64, span->name,
			  units_duration(span->dur_ns).text, span->open ? " (left open)" : "",
			  span->flow);
}

static void announce(struct turn *turn, int64_t time_ns)
{
	struct spans *spans = turn->thread->spans;

	if (!turn->announced)
		callers_announce(spans->monitor->callers, spans->feed,
				 &turn->thread->caller.process, time_ns);
	turn->announced = true;
}

static void record(struct turn *turn, struct span_item *item)
{
	struct span_thread *thread = turn->thread;
	struct spans *spans = thread->spans;

	span_thread_sign(thread, &item->record);
	turn->taken++;
	if (item->kind == SPAN_ENTRY_SPAN)
		collectives_note_end(&spans->collectives, &item->record);
	if (!turn->recording)
		return;
	announce(turn, item->record.start_ns);

	/* A span that outlasts the one in which it began is not within that. */
	struct record_span *span = &item->record;
	bool has_ended = item->kind == SPAN_ENTRY_SPAN && !span->open;
	span_ends_take(thread);
	span->span = span_ends_resolve(spans, thread, span->span,
				       span->start_ns + (has_ended ? span->dur_ns : 0));
	if (item->kind == SPAN_ENTRY_SPAN && !held_add(thread, span))
		trace_span(spans->feed, span);
	else if (item->kind == SPAN_ENTRY_LINK)
		trace_link(spans->feed, span);
}

static void take(struct span_item *item, void *context)
{
	struct turn *turn = context;
	struct spans *spans = turn->thread->spans;

	if (item->kind == SPAN_ENTRY_CALL) {
		announce(turn, item->call.request.start_ns);
		calls_record(turn->thread, &item->call, &turn->calls);
		return;
	}

	/* Asked each time, since the next recording may begin at any moment. */
	turn->recording = tracer_recordings(spans->monitor->tracer) != spans->concluded;
	if (item->kind == SPAN_ENTRY_FUNCTIONS) {
		function_lists_add(&spans->functions, turn->thread->caller.process.pid, item->text,
				   item->length, tracer_recordings(spans->monitor->tracer));
		return;
	}
	for (unsigned i = 0; item->kind == SPAN_ENTRY_SPAN && i < turn->open_count; i++)
		if (turn->open[i].record.flow == item->record.flow)
			turn->open[i].record.open = false;
	record(turn, item);
	if (spans->monitor->config->debug)
		debug(spans->monitor, item);
}

static void copy_open(struct turn *turn)
{
	const struct span_reader *reader = &turn->thread->reader;
	unsigned depth = 0;

	FOR_EACH_LEVEL(level, reader)
		depth++;
	turn->open = depth ? malloc(depth * sizeof(*turn->open)) : NULL;
	FOR_EACH_LEVEL(level, reader) {
		if (!turn->open || turn->open_count == depth)
			break;

		struct span_item *item = &turn->open[turn->open_count];
		turn->open_count += span_reader_frame(reader, level, clock_now_ns(), item) &&
				    item->record.flow != reader->last_flow;
	}
	trace_lost_spans(turn->thread->spans->feed,
			 (uint64_t)reader->memory->unframed + (turn->open ? 0 : depth));
}

static void count_lost(const struct span_thread *thread, struct span_losses lost)
{
	struct spans *spans = thread->spans;

	trace_lost_ops(spans->feed, lost.calls);
	if (!trace_lost_spans(spans->feed, lost.spans) || clock_now_ns() < spans->complain_at_ns)
		return;
	spans->complain_at_ns = clock_now_ns() + COMPLAINT_INTERVAL_NS;
	log_message(
		spans->monitor->log,
		"spans of pid %d are dropped: they came faster than flowfs took them, were nested over %d deep, or interrupted another in a signal handler",
		thread->caller.process.pid, SPAN_DEPTH);
}

/*
 * WITH_OPEN also records the open spans. They are copied first, so that one that ends meanwhile is
 * in the copy or in the queue, and if it is in both, the queue's counts.
 */
static void drain(struct span_thread *thread, bool with_open, bool ended)
{
	struct spans *spans = thread->spans;
	struct turn turn = {.thread = thread};

	if (with_open)
		copy_open(&turn);
	count_lost(thread, span_reader_drain(&thread->reader, clock_now_ns(), take, &turn));
	span_ends_take(thread);
	if (ended)
		calls_record_unfinished(thread, &turn.calls);
	if (turn.calls.requests) {
		pthread_mutex_lock(&spans->notes_lock);
		tally_merge(&spans->totals, &turn.calls);
		pthread_mutex_unlock(&spans->notes_lock);
	}

	turn.recording = tracer_recordings(spans->monitor->tracer) != spans->concluded;
	for (unsigned i = turn.open_count; i-- > 0;) {
		if (!turn.open[i].record.open)
			continue;
		record(&turn, &turn.open[i]);
		if (ended && spans->monitor->config->debug)
			debug(spans->monitor, &turn.open[i]);
	}
	free(turn.open);
	if (turn.taken)
		spans->taken += turn.taken;
}

/* Returns the most bytes that it took from one queue. */
static uint64_t pass(struct spans *spans, bool concluding, bool sweeping)
{
	const struct monitor *monitor = spans->monitor;
	bool recording = !spans->stopped &&
			 (tracer_categories(monitor->tracer) & CATEGORY_BIT(CATEGORY_APP) ||
			  monitor->config->debug);
	int64_t ripe_ns = concluding ? INT64_MAX : held_ripe_ns(spans);
	uint64_t most = 0;

	for (struct span_thread *thread = spans_first_thread(spans), *next; thread; thread = next) {
		uint64_t tail = thread->reader.tail;

		/* The kernel does not mark the memory of a side thread that calls exec. */
		if (sweeping && kill(thread->caller.tid, 0) < 0 && errno == ESRCH)
			thread->gone = true;

		bool ended = span_thread_has_ended(thread);
		drain(thread, ended || concluding, ended);
		most = MAX(most, thread->reader.tail - tail);
		next = LIST_NEXT(thread, link);
		if (ended) {
			spans_remove_thread(thread);
		} else {
			thread->reader.memory->recording = recording;
			spans_renew_flows(thread);
		}
	}
	held_release(spans, ripe_ns);

	unsigned number = tracer_recordings(monitor->tracer);
	if (number != spans->concluded && tracer_categories(monitor->tracer))
		function_lists_record(&spans->functions, spans->feed, number);
	return most;
}

void *spans_drain(void *argument)
{
	struct spans *spans = argument;
	unsigned recorded = 0;

	for (int64_t swept_ns = 0, passed_ns = 0; !spans->stopped;) {
		int64_t now_ns = clock_now_ns();
		bool sweeping = now_ns - swept_ns > SWEEP_INTERVAL_NS;
		unsigned now_recorded = tracer_categories(spans->monitor->tracer);

		if (sweeping)
			swept_ns = now_ns;
		if (now_recorded != recorded)
			spans_refresh(spans);
		recorded = now_recorded;
		pthread_mutex_lock(&spans->drain_lock);
		uint64_t most = pass(spans, false, sweeping);
		pthread_mutex_unlock(&spans->drain_lock);

		/* Each wake-up takes a core from some rank. */
		int64_t fill_ns = MIN(now_ns - passed_ns, TICK_NS) * (int64_t)PASS_BYTES /
				  (int64_t)MIN(most + 1, SPAN_QUEUE_BYTES);
		int64_t until_ns = now_ns + MAX(MIN(fill_ns, TICK_NS), BUSY_TICK_NS);
		passed_ns = now_ns;

		/* A mutex is not fair, and a busy program would keep a window from ending. */
		while (spans->concluding > 0)
			clock_sleep_ns(BUSY_TICK_NS);
		pthread_mutex_lock(&spans->idle_lock);
		if (!spans->stopped)
			thread_wait_until(&spans->wake, &spans->idle_lock,
					  spans->count || spans->held.count ? until_ns : INT64_MAX);
		pthread_mutex_unlock(&spans->idle_lock);
	}
	return NULL;
}

void spans_conclude(void *context)
{
	struct spans *spans = context;

	spans_await_handshakes(spans, clock_now_ns() + CATCH_UP_NS);
	unseen_repeat(spans);
	spans->concluding++;
	pthread_mutex_lock(&spans->drain_lock);
	pass(spans, true, false);
	spans->concluded = tracer_recordings(spans->monitor->tracer);
	pthread_mutex_unlock(&spans->drain_lock);
	spans->concluding--;
}

void spans_catch_up(struct spans *spans)
{
	if (!spans || spans->stopped || spans->listening.quick_fd < 0)
		return;

	int64_t until_ns = clock_now_ns() + CATCH_UP_NS;
	bool locked;
	spans_await_handshakes(spans, until_ns);
	spans->concluding++;
	while (!(locked = pthread_mutex_trylock(&spans->drain_lock) == 0) &&
	       clock_now_ns() < until_ns)
		clock_sleep_ns(BUSY_TICK_NS);
	if (locked) {
		pass(spans, false, false);
		pthread_mutex_unlock(&spans->drain_lock);
	}
	spans->concluding--;
}
