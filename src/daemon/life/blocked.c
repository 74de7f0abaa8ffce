#include "daemon/life/blocked.h"

#include "base/describe.h"
#include "base/sort.h"
#include "base/words.h"
#include "daemon/life/messages.h"
#include "daemon/watch/watch.h"

/* One hang can hold hundreds of threads, and the first few have said what hangs. */
#define NAMED_AT_ONCE 4
#define NAMING_INTERVAL_NS (10 * NS_PER_S)
#define COUNTING_INTERVAL_NS NS_PER_S

/* The messages of one kind. */
struct throttle {
	int64_t opened_ns;
	unsigned named;
	int64_t counted_ns;
	int64_t unnamed;
};

struct blocked {
	struct daemon *daemon;
	struct watch *watch;
	struct trace_feed *feed;
	struct throttle throttles[2]; /* by whether the deadline was missed */
	bool missed;
	_Atomic uint64_t threads;
};

static size_t list_launchers(void *context, pid_t **pids)
{
	struct connections *connections = ((struct blocked *)context)->daemon->connections;
	size_t most = connections_count(connections, ROLE_OWNER);

	*pids = calloc(most + 1, sizeof(**pids));
	return *pids ? connections_owner_pids(connections, *pids, most) : 0;
}

static void list_requests(void *context, watch_request_visitor *visit, void *state)
{
	struct daemon *daemon = ((struct blocked *)context)->daemon;
	struct snapshots snapshots = daemon_snapshots(daemon);
	const char *prefix = daemon_path_prefix(daemon);

	for (size_t i = 0; i < snapshots.count; i++) {
		const struct snapshot *snapshot = &snapshots.list[i];
		const struct record_request *record = &snapshot->record;
		bool for_opener = record->writeback || record->op == OP_RELEASE ||
				  record->op == OP_RELEASEDIR;
		bool has_queue = record->path && !record->wait;
		char path[PATH_MAX + RECORD_PATH_MAX];

		/* The kernel has let go of its locks for one that is answered. */
		if (snapshot->abandoned)
			continue;
		if (has_queue)
			snprintf(path, sizeof(path), "%s%s", prefix,
				 *prefix && !record->path[1] ? "" : record->path);

		struct watch_request request = {
			.tid = for_opener ? 0 : record->tid,
			.helped_pid = snapshot->is_asynchronous ? record->pid : 0,
			.flow = record->flow,
			.age_ns = snapshot->wait.age_ns,
			.deadline_ns = snapshot->wait.deadline_ns,
			.path = has_queue && path[0] == '/' ? path : NULL,
		};
		visit(state, &request);
	}
	snapshots_free(&snapshots);
}

static void tell(struct blocked *blocked, const struct record_blocked *record)
{
	struct daemon *daemon = blocked->daemon;
	struct throttle *throttle = &blocked->throttles[record->action != NULL];
	int64_t now_ns = clock_now_ns();

	if (now_ns - throttle->opened_ns > NAMING_INTERVAL_NS) {
		throttle->opened_ns = now_ns;
		throttle->named = 0;
	}
	if (throttle->named++ >= NAMED_AT_ONCE) {
		throttle->unnamed++;
		return;
	}

	AUTO_JSON json_t *json = tracer_blocked_to_json(daemon->tracer, record);
	log_message(daemon->log, "a thread is blocked in the kernel%s %s: %s%s%s%s",
		    record->action ? " past its deadline of" : ", still waiting after",
		    units_duration(record->action ? record->deadline_ns : record->age_ns).text,
		    words_blocked(json).text, record->action ? ", at " : "",
		    record->action ? monitor_date(&daemon->monitor).text : "",
		    stack_describe(record->stack).text);
}

static void report(void *context, const struct record_blocked *record, bool first)
{
	struct blocked *blocked = context;

	trace_blocked(blocked->feed, record);
	tell(blocked, record);
	blocked->threads += first;
	blocked->missed |= record->action != NULL;
	if (record->action)
		monitor_count_miss(&blocked->daemon->monitor, blocked->daemon->config->on_timeout);
}

static void count_unnamed(struct blocked *blocked, int64_t now_ns)
{
	for (size_t missed = 0; missed < COUNT_OF(blocked->throttles); missed++) {
		struct throttle *throttle = &blocked->throttles[missed];

		if (throttle->unnamed == 0 || now_ns - throttle->counted_ns < COUNTING_INTERVAL_NS)
			continue;
		log_message(blocked->daemon->log,
			    "%s blocked in the kernel%s; flowfs status and the trace list them",
			    words_count(throttle->unnamed, "more thread").text,
			    missed ? " past the deadline" : "");
		throttle->unnamed = 0;
		throttle->counted_ns = now_ns;
	}
}

static void looked(void *context)
{
	struct blocked *blocked = context;
	struct daemon *daemon = blocked->daemon;

	count_unnamed(blocked, clock_now_ns());
	if (blocked->missed && !daemon_is_ending(daemon))
		monitor_heed_miss(&daemon->monitor, daemon->config->on_timeout);
}

void blocked_start(struct daemon *daemon)
{
	const struct config *config = daemon->config;
	struct blocked *blocked = calloc(1, sizeof(*blocked));
	struct trace_feed *feed = blocked ? trace_feed_new(daemon->tracer, true) : NULL;
	struct watch_setup setup = {
		.slow_ns = config->slow_ns,
		.deadline_ns = config->timeouts.general_ns,
		.action = on_timeout_names[config->on_timeout],
		.stacks = daemon->monitor.stacks,
		.context = blocked,
		.roots = daemon->plan.for_run ? list_launchers : NULL,
		.requests = list_requests,
		.report = report,
		.looked = looked,
	};

	if (feed) {
		blocked->daemon = daemon;
		blocked->feed = feed;
		blocked->watch = watch_start(&setup);
	}
	if (!feed || !blocked->watch) {
		daemon_tell(
			daemon,
			"out of memory or threads: a hang that does not reach the mount will go unnoticed");
		trace_feed_free(feed);
		free(blocked);
		return;
	}
	daemon->blocked = blocked;
	if (!daemon->plan.for_run)
		daemon->monitor.users = blocked->watch;
}

void blocked_stop(struct blocked *blocked)
{
	if (!blocked)
		return;
	watch_stop(blocked->watch);
	count_unnamed(blocked, INT64_MAX);
}

void blocked_free(struct blocked *blocked)
{
	if (!blocked)
		return;
	watch_free(blocked->watch);
	trace_feed_free(blocked->feed);
	free(blocked);
}

void blocked_list_job(struct blocked *blocked, struct pids *pids)
{
	if (blocked && blocked->daemon->plan.for_run)
		pids->room = pids->count = list_launchers(blocked, &pids->list);
	else if (blocked)
		watch_list_added(blocked->watch, pids);
}

uint64_t blocked_count(const struct blocked *blocked)
{
	return blocked ? blocked->threads : 0;
}

struct listing {
	const struct tracer *tracer;
	json_t *list;
};

static void add_to_listing(void *state, const struct record_blocked *record)
{
	struct listing *listing = state;

	json_array_append_new(listing->list, tracer_blocked_to_json(listing->tracer, record));
}

json_t *blocked_to_json(struct blocked *blocked)
{
	if (!blocked)
		return json_array();

	struct listing listing = {blocked->daemon->tracer, json_array()};
	watch_each(blocked->watch, add_to_listing, &listing);
	return sort_by_member(listing.list, "age_ns", DESCENDING);
}
