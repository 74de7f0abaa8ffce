#include "daemon/monitor/monitor.h"

#include <sys/eventfd.h>

#include "base/clock.h"
#include "daemon/monitor/meter.h"

int monitor_init(struct monitor *monitor, const struct config *config, struct tracer *tracer,
		 struct log *log, struct stacks *stacks, int event_fd)
{
	*monitor = (struct monitor){
		.config = config,
		.tracer = tracer,
		.log = log,
		.stacks = stacks,
		.event_fd = event_fd,
		.zone = zone_at(time(NULL)),
		.callers = callers_new(),
	};
	for (int op = 0; op < OP_COUNT; op++)
		monitor->allowed_ns[op] = config_timeout_ns(config, op, false);
	activity_init(&monitor->activity);
	injector_init(&monitor->injector);
	for (unsigned i = 0; i < config->inject.count; i++)
		injector_add(&monitor->injector, &config->inject.list[i]);
	return monitor->callers ? 0 : -ENOMEM;
}

void monitor_destroy(struct monitor *monitor)
{
	if (monitor->span_source)
		monitor->span_source->destroy(monitor->span_source->context);
	locator_free(monitor->locator);
	stacks_free(monitor->stacks);
	activity_destroy(&monitor->activity);
	callers_free(monitor->callers);
}

struct date_text monitor_date(const struct monitor *monitor)
{
	return date_text(clock_read_ns(CLOCK_REALTIME) / NS_PER_S, &monitor->zone);
}

void monitor_begin(struct monitor *monitor, struct work *work)
{
	struct record_request *record = work->record;

	record->flow = atomic_fetch_add(&monitor->flows, 1) + 1;
	work->timer.allowed_ns = monitor->allowed_ns[record->op];
}

void monitor_count_miss(struct monitor *monitor, enum on_timeout action)
{
	monitor->missed_at = time(NULL);
	monitor->misses++;
	monitor->failed += action != ON_TIMEOUT_WARN;
}

void monitor_heed_miss(struct monitor *monitor, enum on_timeout action)
{
	if (action == ON_TIMEOUT_ABORT && !atomic_exchange(&monitor->aborting, true))
		eventfd_write(monitor->event_fd, 1);
}

void monitor_note_lock_wait(const struct monitor *monitor, struct work *work, bool waits)
{
	work->awaits_lock = waits;
	if (config_timeout_ns(monitor->config, work->record->op, true) > 0)
		return;

	/* The wait has no deadline, and what the store does after it has a whole one again. */
	work->timer.allowed_ns = waits ? 0 : monitor->allowed_ns[work->record->op];
	if (!waits)
		work->timer.suspended_ns = clock_now_ns() - work->record->start_ns;
}

void monitor_record(struct monitor *monitor, struct trace_feed *feed,
		    const struct record_request *record, const struct record_result *result)
{
	if (trace_op(feed, record, result))
		locator_note(monitor->locator, record, result->ret);
	meter_add(record->op, result);
	activity_add(&monitor->activity, record, result);
}
