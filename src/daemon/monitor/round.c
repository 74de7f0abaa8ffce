#include "daemon/monitor/round.h"

#include "base/clock.h"
#include "base/describe.h"
#include "base/text.h"
#include "base/units.h"
#include "daemon/watch/calls.h"

#define TRIAL_MESSAGE_INTERVAL_NS NS_PER_S

/* Whether the time AT_NS has come. If not, the next round is held no later than that. */
static bool is_due(struct round *round, int64_t at_ns)
{
	if (at_ns > round->now_ns)
		round->next_ns = MIN(round->next_ns, at_ns);
	return at_ns <= round->now_ns;
}

static void excuse_suspension(struct round *round, struct work *work)
{
	int64_t unseen_ns =
		round->now_ns - MAX(work->seen_ns, work->record->start_ns) - round->busy_ns;

	work->seen_ns = round->now_ns;
	if (timer_is_suspension(unseen_ns, work->timer.allowed_ns)) {
		work->timer.suspended_ns += unseen_ns;
		round->suspended_ns = MAX(round->suspended_ns, unseen_ns);
	}
}

/* A hang can bring hundreds of these at once, and the first has said what hangs. */
static void report_trial(struct round *round, const struct snapshot *snapshot, const char *what)
{
	int64_t now_ns = clock_now_ns();

	if (now_ns - round->told_trial_ns < TRIAL_MESSAGE_INTERVAL_NS)
		return;
	round->told_trial_ns = now_ns;
	log_message(
		round->monitor->log,
		"operation '%s' timed out after %s: %s (cut short behind flow %llu, as others may be), at %s%s",
		op_table[snapshot->record.op].name, units_duration(snapshot->wait.deadline_ns).text,
		what, (unsigned long long)snapshot->behind, monitor_date(round->monitor).text,
		stack_describe(snapshot->record.stack).text);
}

static void report(struct round *round, enum verdict verdict, const struct snapshot *snapshot)
{
	const struct record_request *record = &snapshot->record;
	const char *name = record->name ? record->name : op_table[record->op].name;
	struct request_text what = request_describe(record, tracer_host(round->monitor->tracer));
	struct log *log = round->monitor->log;

	text_append(what.text, sizeof(what.text), "%s", snapshot->spans);
	if (verdict != VERDICT_RELEASE) {
		(verdict == VERDICT_SLOW ? trace_slow : trace_timeout)(round->feed, record,
								       &snapshot->wait);
		locator_note_wait(round->monitor->locator, record);
	}
	if (snapshot->is_quiet)
		return;
	if (verdict == VERDICT_SLOW || snapshot->may_be_right) {
		log_message(log, "operation '%s' is slow, still running after %s: %s%s", name,
			    units_duration(verdict == VERDICT_SLOW ? round->monitor->config->slow_ns
								   : snapshot->wait.deadline_ns)
				    .text,
			    what.text, stack_describe(record->stack).text);
	} else if (verdict == VERDICT_TIMEOUT && snapshot->behind) {
		report_trial(round, snapshot, what.text);
	} else if (verdict == VERDICT_TIMEOUT) {
		log_message(log, "operation '%s' timed out after %s: %s%s, at %s%s", name,
			    units_duration(snapshot->wait.deadline_ns).text, what.text,
			    record->writeback ? " (writeback: still waiting, to keep its data)"
					      : "",
			    monitor_date(round->monitor).text, stack_describe(record->stack).text);
	} else {
		log_message(log, "operation '%s' lost its caller to a signal after %s: %s", name,
			    units_duration(snapshot->wait.age_ns).text, what.text);
	}
}

/* No request may fall due before the first round that sees it. */
static int64_t choose_tick(const struct monitor *monitor)
{
	const struct config *config = monitor->config;
	int64_t tick_ns = LONGEST_TICK_NS;

	for (int op = 0; op < OP_COUNT; op++)
		if (monitor->allowed_ns[op] > 0)
			tick_ns = MIN(tick_ns, monitor->allowed_ns[op]);
	if (config->slow_ns > 0)
		tick_ns = MIN(tick_ns, config->slow_ns);
	return MAX(tick_ns, SHORTEST_TICK_NS);
}

int round_init(struct round *round, struct monitor *monitor)
{
	*round = (struct round){
		.monitor = monitor,
		.feed = trace_feed_new(monitor->tracer, true),
		.tick_ns = choose_tick(monitor),
	};
	return round->feed ? 0 : -ENOMEM;
}

void round_destroy(struct round *round)
{
	trace_feed_free(round->feed);
}

void round_begin(struct round *round)
{
	round->now_ns = clock_now_ns();
	round->next_ns = round->now_ns + round->tick_ns;
	round->busy_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - round->cpu_ns;
	round->cpu_ns += round->busy_ns;
	round->suspended_ns = 0;
}

/* The thread whose stack tells where the work came from, or 0. */
static pid_t caller_of(const struct work *work)
{
	return work->is_asynchronous ? 0 : work->record->tid;
}

static void order_stack(struct round *round, struct work *work, int64_t due_ns, int64_t limit_ns,
			bool is_deadline)
{
	struct stack_need need = {caller_of(work), due_ns, limit_ns, is_deadline,
				  .moves = work->record->name};
	int64_t again_ns =
		stacks_prepare(round->monitor->stacks, &work->stack, &need, round->now_ns);

	round->next_ns = MIN(round->next_ns, again_ns);
}

/* The kernel also asks in the name of a thread that goes on, as when it reads ahead. */
static bool has_gone_on(const struct snapshot *snapshot, const struct taken_stack *taken)
{
	const struct record_request *record = &snapshot->record;

	if (snapshot->wait.via == VIA_SHORTCUT || record->name ||
	    (record->op != OP_READ && record->op != OP_WRITE))
		return false;
	return taken->was_running ||
	       (taken->call >= 0 && call_look_up(taken->call, taken->argument).kind == CALL_IDLE);
}

static void add_stack(struct round *round, struct snapshot *snapshot, const struct work *work)
{
	struct taken_stack *taken = caller_of(work) ? malloc(sizeof(*taken)) : NULL;

	if (!taken)
		return;
	stacks_fetch(round->monitor->stacks, &work->stack, taken);
	if (has_gone_on(snapshot, taken))
		taken->stack = (struct record_stack){
			.own = -1, .note = "the thread went on without waiting for this request"};
	snapshot->stack = taken;
	snapshot->record.stack = &taken->stack;
}

/* Its spans are named now, since they may end as soon as the work is failed. */
static struct snapshot *note(struct round *round, enum verdict verdict, const struct work *work)
{
	const struct span_source *source = round->monitor->span_source;
	struct snapshot *snapshot = snapshots_add(&round->snapshots[verdict], work, round->now_ns);

	if (snapshot && source && work->record->span)
		source->name(source->context, work->record->tid, work->record->span,
			     snapshot->spans, sizeof(snapshot->spans));
	if (snapshot && verdict != VERDICT_RELEASE)
		add_stack(round, snapshot, work);
	return snapshot;
}

static bool miss_deadline(struct round *round, struct work *work)
{
	enum on_timeout action = round->monitor->config->on_timeout;

	/* The application was told that these bytes are written; an error discards them. */
	if (work->record->writeback && action == ON_TIMEOUT_FAIL)
		action = ON_TIMEOUT_WARN;
	if (work->ends_run && !round->monitor->config->on_timeout_given)
		action = ON_TIMEOUT_ABORT;
	if (work->may_be_right)
		action = ON_TIMEOUT_WARN;

	work->timer.told_timeout = true;
	round->aborts |= action == ON_TIMEOUT_ABORT;
	if (!work->may_be_right) {
		round->monitor->timeouts++;
		monitor_count_miss(round->monitor, action);
	}

	struct snapshot *snapshot = note(round, VERDICT_TIMEOUT, work);
	if (snapshot) {
		snapshot->wait.action = on_timeout_names[action];
		snapshot->behind = work->behind;
	}
	return action != ON_TIMEOUT_WARN && !work->record->writeback;
}

bool round_examine(struct round *round, struct work *work)
{
	int64_t start_ns = work->record->start_ns;
	int64_t slow_ns = round->monitor->config->slow_ns;

	excuse_suspension(round, work);

	int64_t slow_at_ns = timer_slow_at(&work->timer, start_ns, slow_ns);
	int64_t timeout_at_ns = timer_timeout_at(&work->timer, start_ns);
	order_stack(round, work, timeout_at_ns, work->timer.allowed_ns, true);
	order_stack(round, work, slow_at_ns, slow_ns, false);
	if (is_due(round, slow_at_ns)) {
		work->timer.told_slow = true;
		note(round, VERDICT_SLOW, work);
	}
	return is_due(round, timeout_at_ns) && miss_deadline(round, work);
}

void round_release(struct round *round, const struct work *work)
{
	note(round, VERDICT_RELEASE, work);
}

void round_end(struct round *round)
{
	struct monitor *monitor = round->monitor;

	for (int verdict = 0; verdict < VERDICT_COUNT; verdict++) {
		struct snapshots *snapshots = &round->snapshots[verdict];

		snapshots_complete(snapshots);
		for (size_t i = 0; i < snapshots->count; i++)
			report(round, verdict, &snapshots->list[i]);
		snapshots_free(snapshots);
	}
	if (round->suspended_ns > NS_PER_S)
		log_message(
			monitor->log,
			"the daemon did not run for %s, as when a job is suspended: that time is in the durations of the requests in flight, but not held against their deadlines",
			units_duration(round->suspended_ns).text);
	if (round->aborts)
		monitor_heed_miss(monitor, ON_TIMEOUT_ABORT);
}
