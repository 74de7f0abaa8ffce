#include "daemon/shortcut/collector.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/thread.h"
#include "daemon/monitor/round.h"
#include "daemon/monitor/shared.h"
#include "daemon/shortcut/queue.h"
#include "daemon/shortcut/slots.h"
#include "daemon/watch/inquiry.h"

#define WATCHED_AFTER_NS (10 * NS_PER_MS)
#define LOOK_INTERVAL_NS (50 * NS_PER_MS) /* at a thread, in /proc or for its end */
#define IDLE_TICK_NS (20 * NS_PER_MS)
#define INQUIRY_PATIENCE_NS (20 * NS_PER_MS)
#define AWAIT_NS NS_PER_S

/* A thread of the program. */
struct producer {
	struct collector *collector;
	struct queue_reader reader;
	struct caller caller;
	uint64_t announced_in_pass;

	/* Its transfer in progress, once that has a flow. */
	struct transfer watched;
	struct record_request record;
	struct work work;
	int64_t looked_ns;
	bool waits;
	uint64_t switches; /* the thread's, when it was last asked about */
	LIST_ENTRY(producer) link;
};

struct collector {
	struct monitor *monitor;
	struct board *board;
	int board_fd;
	pthread_t thread;
	struct round round;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t wake;
	bool stopped;
	struct trace_feed *feed;
	struct tally totals;
	uint64_t pass;
	LIST_HEAD(, producer) producers;
	struct grant_slots slots;
};

/* The path lasts until the lock is let go. */
static struct record_request describe(struct producer *producer, const struct transfer *transfer)
{
	struct grant_slot *grant = slots_find(&producer->collector->slots, transfer->grant);

	if (grant)
		slot_refresh_path(grant, producer->collector->pass);
	return (struct record_request){
		.op = transfer->writes ? OP_WRITE : OP_READ,
		.has = HAS_OFFSET | HAS_SIZE,
		.open_flow = grant ? grant->granted.open_flow : 0,
		.span = transfer->span ? transfer->span : producer->caller.outer_span,
		.start_ns = transfer->start_ns,
		.pid = producer->caller.process.pid,
		.tid = producer->caller.tid,
		.rank = producer->caller.process.rank,
		.path = grant ? grant->path : NULL,
		.offset = transfer->offset,
		.size = transfer->size,
		.deleted = grant && grant->deleted,
		.injected = transfer->injected,
	};
}

static bool is_watched(const struct producer *producer, const struct transfer *transfer)
{
	return producer->record.flow && producer->watched.start_ns == transfer->start_ns;
}

static void record(const struct transfer *transfer, void *context)
{
	struct producer *producer = context;
	struct collector *collector = producer->collector;
	struct record_request request = describe(producer, transfer);
	struct record_result result = {
		.ret = transfer->ret,
		.dur_ns = transfer->dur_ns,
		.io_ns = transfer->dur_ns,
		.cpu_ns = transfer->cpu_ns,
		.via = VIA_SHORTCUT,
	};

	if (is_watched(producer, transfer)) {
		request.flow = producer->record.flow;
		producer->record.flow = 0;
	} else {
		monitor_begin(collector->monitor, &(struct work){.record = &request});
	}
	if (producer->announced_in_pass != collector->pass)
		callers_announce(collector->monitor->callers, collector->feed,
				 &producer->caller.process, transfer->start_ns);
	producer->announced_in_pass = collector->pass;
	monitor_record(collector->monitor, collector->feed, &request, &result);
	tally_add_result(&collector->totals, request.op, &result);
}

/* The watched transfer will never be heard of: its thread was killed, or jumped out of it. */
static void give_up_watched(struct producer *producer, int64_t now_ns)
{
	struct transfer transfer = producer->watched;

	if (!producer->record.flow)
		return;
	transfer.dur_ns = MAX(now_ns - transfer.start_ns, 0);
	transfer.cpu_ns = -1;
	transfer.ret = -EINTR;
	record(&transfer, producer);
}

static void drain(struct producer *producer, int64_t now_ns)
{
	trace_lost_ops(producer->collector->feed,
		       queue_drain(&producer->reader, now_ns, record, producer));
}

static void remove_producer(struct producer *producer, int64_t now_ns)
{
	drain(producer, now_ns);
	give_up_watched(producer, now_ns);
	LIST_REMOVE(producer, link);
	munmap(producer->reader.queue, sizeof(struct queue));
	free(producer);
}

static void catch_up(struct collector *collector)
{
	struct monitor *monitor = collector->monitor;
	struct producer *producer;

	collector->pass++;
	collector->board->injecting = monitor->injector.count > 0;
	collector->board->clearings = (uint32_t)monitor->injector.clearings;
	collector->board->wants_cpu =
		tracer_categories(monitor->tracer) & CATEGORY_BIT(CATEGORY_CPU);
	LIST_FOREACH(producer, &collector->producers, link)
		drain(producer, clock_now_ns());
}

/* Otherwise it runs, is stopped, or is in a signal handler or has jumped out of one. */
static bool waits_for_store(struct producer *producer)
{
	pid_t tid = producer->caller.tid;
	struct sleep sleep = sleep_read(tid);
	struct facts facts;

	sleep_locate(tid, &sleep);
	if (producer->watched.injected && sleep.state == 'S')
		return !(sleep.traits & SLEEP_STOPPED);
	if (!sleep_is_for_store(&sleep, CALL_FILES))
		return false;
	if (sleep.traits & (SLEEP_STORE | SLEEP_PAGE) ||
	    (producer->waits && sleep.switches == producer->switches))
		return true;

	int64_t until_ns = clock_now_ns() + INQUIRY_PATIENCE_NS;
	inquiry_finish(inquiry_start(producer->caller.process.pid, tid, until_ns), until_ns,
		       &facts);
	producer->switches = sleep.switches;

	/* Unless it is seen to be on something else, its call is the transfer, on a regular file.
	 */
	bool transfers = facts.kind == CALL_ANY || facts.kind == CALL_ON_PATH;
	return !facts.frozen && sleep_is_for_store(&sleep, transfers ? CALL_FILES : facts.kind);
}

/* Returns the thread's transfer in progress, if it has one that is old enough to need a flow. */
static struct work *find_work(struct producer *producer, int64_t now_ns)
{
	static const _Atomic enum via via = VIA_SHORTCUT;
	struct transfer transfer;

	if (!queue_peek(&producer->reader, now_ns, &transfer) ||
	    now_ns - transfer.start_ns < WATCHED_AFTER_NS)
		return NULL;
	if (!is_watched(producer, &transfer))
		give_up_watched(producer, now_ns);

	uint64_t flow = producer->record.flow;
	producer->record = describe(producer, &transfer);
	producer->record.flow = flow;
	if (!flow) {
		producer->watched = transfer;
		producer->work = (struct work){
			.record = &producer->record, .tid = producer->caller.tid, .via = &via};
		producer->looked_ns = 0;
		monitor_begin(producer->collector->monitor, &producer->work);
	}
	return &producer->work;
}

static void examine(struct producer *producer, struct round *round)
{
	struct work *work = find_work(producer, round->now_ns);
	if (!work)
		return;

	if (round->now_ns - producer->looked_ns > LOOK_INTERVAL_NS) {
		producer->looked_ns = round->now_ns;
		producer->waits = waits_for_store(producer);
	}
	if (producer->waits) {
		round_examine(round, work);
	} else {
		work->timer.suspended_ns +=
			round->now_ns - MAX(work->seen_ns, work->record->start_ns);
		work->seen_ns = round->now_ns;
	}
}

static void remove_ended(struct collector *collector, int64_t now_ns)
{
	for (struct producer *producer = LIST_FIRST(&collector->producers), *next; producer;
	     producer = next) {
		pid_t tid = producer->caller.tid;

		next = LIST_NEXT(producer, link);
		if ((kill(tid, 0) < 0 && errno == ESRCH) ||
		    (producer->record.flow && proc_has_ended(tid)))
			remove_producer(producer, now_ns);
	}
}

static void *collect(void *argument)
{
	struct collector *collector = argument;
	struct round *round = &collector->round;
	struct producer *producer;
	int64_t swept_ns = 0;

	pthread_mutex_lock(&collector->lock);
	while (!collector->stopped) {
		uint64_t recorded = collector->totals.requests;
		bool busy = false;

		catch_up(collector);
		round_begin(round);
		if (round->now_ns - swept_ns > LOOK_INTERVAL_NS) {
			swept_ns = round->now_ns;
			remove_ended(collector, round->now_ns);
		}
		LIST_FOREACH(producer, &collector->producers, link) {
			examine(producer, round);
			busy |= producer->reader.queue->busy != 0;
		}
		busy |= collector->totals.requests != recorded;
		pthread_mutex_unlock(&collector->lock);
		round_end(round);

		pthread_mutex_lock(&collector->lock);
		int64_t until_ns = busy ? round->next_ns : round->now_ns + IDLE_TICK_NS;
		if (!collector->stopped)
			thread_wait_until(&collector->wake, &collector->lock,
					  LIST_EMPTY(&collector->producers) ? INT64_MAX : until_ns);
	}
	pthread_mutex_unlock(&collector->lock);
	return NULL;
}

int collector_start(struct collector **result, struct monitor *monitor)
{
	struct collector *collector = calloc(1, sizeof(*collector));
	if (!collector)
		return -ENOMEM;

	collector->monitor = monitor;
	pthread_mutex_init(&collector->lock, NULL);
	pthread_cond_init(&collector->wake, NULL);
	slots_init(&collector->slots);
	collector->feed = trace_feed_new(monitor->tracer, false);
	collector->board_fd =
		shared_memory_new("flowfs-board", sizeof(struct board), (void **)&collector->board);

	int r = collector->feed ? MIN(collector->board_fd, 0) : -ENOMEM;
	if (r == 0)
		collector->board->daemon = getpid();
	if (r == 0)
		r = round_init(&collector->round, monitor);
	if (r == 0)
		r = thread_start(&collector->thread, "flowfs-shortcut", collect, collector);
	*result = collector;
	return r;
}

void collector_stop(struct collector *collector)
{
	if (!collector)
		return;

	pthread_mutex_lock(&collector->lock);
	collector->stopped = true;
	for (unsigned slot = 0; slot < collector->slots.used; slot++)
		collector->board->grants[slot] = 0;
	catch_up(collector);
	remove_ended(collector, clock_now_ns());
	pthread_cond_signal(&collector->wake);
	pthread_mutex_unlock(&collector->lock);
	pthread_join(collector->thread, NULL);
}

void collector_free(struct collector *collector)
{
	if (!collector)
		return;

	while (!LIST_EMPTY(&collector->producers))
		remove_producer(LIST_FIRST(&collector->producers), clock_now_ns());
	slots_destroy(&collector->slots);
	round_destroy(&collector->round);
	trace_feed_free(collector->feed);
	munmap(collector->board, sizeof(struct board));
	close(collector->board_fd);
	free(collector);
}

void collector_catch_up(struct collector *collector)
{
	if (!collector)
		return;
	pthread_mutex_lock(&collector->lock);
	catch_up(collector);
	pthread_mutex_unlock(&collector->lock);
}

void collector_add_totals(struct collector *collector, struct tally *totals)
{
	if (!collector)
		return;
	pthread_mutex_lock(&collector->lock);
	tally_merge(totals, &collector->totals);
	pthread_mutex_unlock(&collector->lock);
}

void collector_add_snapshots(struct collector *collector, struct snapshots *snapshots)
{
	struct producer *producer;

	if (!collector)
		return;
	pthread_mutex_lock(&collector->lock);
	LIST_FOREACH(producer, &collector->producers, link) {
		const struct work *work = find_work(producer, clock_now_ns());

		if (work)
			snapshots_add(snapshots, work, clock_now_ns());
	}
	pthread_mutex_unlock(&collector->lock);
}

int collector_board_fd(const struct collector *collector)
{
	return collector->board_fd;
}

static struct producer *find_producer(struct collector *collector, pid_t tid)
{
	struct producer *producer;

	LIST_FOREACH(producer, &collector->producers, link)
		if (producer->caller.tid == tid)
			break;
	return producer;
}

int collector_add_thread(struct collector *collector, pid_t tid)
{
	struct trace_feed *feed = trace_feed_new(collector->monitor->tracer, false);
	AUTO_FREE struct producer *producer = feed ? calloc(1, sizeof(*producer)) : NULL;

	if (producer)
		callers_identify(collector->monitor->callers, feed, tid, clock_now_ns(), true, NULL,
				 &producer->caller);
	trace_feed_free(feed);
	if (!producer)
		return -ENOMEM;

	int fd = shared_memory_new("flowfs-queue", sizeof(struct queue),
				   (void **)&producer->reader.queue);
	if (fd < 0)
		return fd;
	producer->collector = collector;

	/* One with the same ID has called exec. */
	pthread_mutex_lock(&collector->lock);
	struct producer *before = find_producer(collector, tid);
	if (before)
		remove_producer(before, clock_now_ns());
	if (LIST_EMPTY(&collector->producers)) {
		catch_up(collector);
		pthread_cond_signal(&collector->wake);
	}
	LIST_INSERT_HEAD(&collector->producers, producer, link);
	producer = NULL;
	pthread_mutex_unlock(&collector->lock);
	return fd;
}

uint32_t collector_grant(struct collector *collector, const struct granted_file *file)
{
	pthread_mutex_lock(&collector->lock);
	uint32_t id = collector->stopped ? 0 : slots_take(&collector->slots, file);
	if (id)
		collector->board->grants[id % GRANT_SLOTS] = id;
	pthread_mutex_unlock(&collector->lock);
	return id;
}

void collector_withdraw(struct collector *collector, uint32_t id)
{
	pthread_mutex_lock(&collector->lock);
	struct grant_slot *grant = slots_find(&collector->slots, id);
	if (grant && grant->granted.file) {
		collector->board->grants[id % GRANT_SLOTS] = 0;
		catch_up(collector);
		slot_refresh_path(grant, collector->pass);
		slots_retire(&collector->slots, grant);
	}
	pthread_mutex_unlock(&collector->lock);
}

static bool is_in_use(struct collector *collector, uint32_t grant, bool only_in_store)
{
	struct producer *producer;
	bool used = false;

	pthread_mutex_lock(&collector->lock);
	LIST_FOREACH(producer, &collector->producers, link)
		used |= producer->reader.queue->busy == grant &&
			(!only_in_store || producer->waits);
	pthread_mutex_unlock(&collector->lock);
	return used;
}

void collector_await(struct collector *collector, uint32_t grant, const atomic_bool *give_up)
{
	int64_t until_ns = clock_now_ns() + AWAIT_NS;

	for (;; clock_sleep_ns(NS_PER_MS / 4)) {
		bool overdue = clock_now_ns() > until_ns;

		if ((give_up ? *give_up : overdue) || !is_in_use(collector, grant, overdue))
			return;
	}
}

void collector_choose_fault(struct collector *collector, uint32_t grant, pid_t tid,
			    struct fault_request *request)
{
	struct fault fault = {0};

	pthread_mutex_lock(&collector->lock);
	struct producer *producer = find_producer(collector, tid);
	if (producer) {
		struct record_request asked =
			describe(producer, &(struct transfer){.grant = grant,
							      .writes = request->writes != 0});

		request->hit = injector_choose(&collector->monitor->injector, &asked, true, &fault);
	}
	request->error = fault.error;
	request->clearings = collector->board->clearings;
	request->delay_ns = fault.delay_ns;
	pthread_mutex_unlock(&collector->lock);
}
