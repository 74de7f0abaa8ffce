#include "daemon/life/shutdown.h"

#include <sys/eventfd.h>

#include "base/text.h"
#include "base/thread.h"
#include "base/units.h"
#include "daemon/life/blocked.h"
#include "daemon/life/linger.h"
#include "daemon/life/messages.h"
#include "daemon/life/metrics.h"
#include "daemon/life/runs.h"

#define STEP_NS (2 * NS_PER_MS)
#define RELEASES_NS (100 * NS_PER_MS)
#define GRACE_NS (400 * NS_PER_MS)
#define STUCK_NS (800 * NS_PER_MS)
#define LATE_GAP_NS (300 * NS_PER_MS)
#define LATE_NS (1500 * NS_PER_MS)
#define TRACE_PATIENCE_NS (800 * NS_PER_MS)
#define LISTED 5 /* files or requests named in one line */

static bool wait_for(struct daemon *daemon, bool (*condition)(struct daemon *), int64_t limit_ns)
{
	for (int64_t until_ns = clock_now_ns() + limit_ns; !condition(daemon);
	     clock_sleep_ns(STEP_NS))
		if (clock_now_ns() > until_ns)
			return false;
	return true;
}

static void wind_down(struct daemon *daemon, unsigned ending)
{
	FOR_EACH_MOUNT(mount, daemon)
		server_wind_down(mount->server, ending);
}

static bool is_idle(struct daemon *daemon)
{
	return daemon_state(daemon).busy == 0;
}

/* The kernel sends a release after close() has returned, and discards it at unmount. */
static bool is_released(struct daemon *daemon)
{
	return daemon_each_open_file(daemon, NULL, NULL) == 0 && is_idle(daemon);
}

static bool has_ended(struct daemon *daemon)
{
	return daemon_state(daemon).disconnected && is_idle(daemon);
}

/* A thread of ours that waits for a page would keep the connection open after we have gone. */
static bool has_let_go(struct daemon *daemon)
{
	return !daemon->flush_threads && daemon_state(daemon).invalidations == 0 && is_idle(daemon);
}

static bool has_no_writeback(struct daemon *daemon)
{
	return daemon_state(daemon).oldest_writeback_ns == 0;
}

static bool is_writeback_stuck(struct daemon *daemon)
{
	int64_t oldest_ns = daemon_state(daemon).oldest_writeback_ns;

	return oldest_ns != 0 && clock_now_ns() - oldest_ns > STUCK_NS;
}

/* Whether this is the first writeback of its file in the list. */
static bool is_new_writeback(const struct snapshots *snapshots, size_t index)
{
	const struct record_request *record = &snapshots->list[index].record;

	for (size_t i = 0; i < index; i++)
		if (snapshots->list[i].record.writeback &&
		    strcmp(snapshots->list[i].record.path, record->path) == 0)
			return false;
	return record->writeback;
}

static void describe_writeback(struct daemon *daemon, char *text, size_t size)
{
	struct snapshots snapshots = daemon_snapshots(daemon);
	unsigned files = 0;

	snprintf(text, size, "writeback is still waiting for the store:");
	for (size_t i = 0; i < snapshots.count; i++)
		if (is_new_writeback(&snapshots, i) && files++ < LISTED)
			text_append(text, size, "%s %s", files > 1 ? "," : "",
				    snapshots.list[i].record.path);
	if (files > LISTED)
		text_append(text, size, " and %u more", files - LISTED);
	text_append(
		text, size,
		". The mount stays up for it, since its data would be lost; flowfs unmount --force, or a second signal, ends it anyway");
	snapshots_free(&snapshots);
}

static void *flush_caches(void *argument)
{
	struct daemon *daemon = argument;

	FOR_EACH_MOUNT(mount, daemon)
		fs_flush_caches(mount->fs, mount->session);
	daemon->flush_threads--;
	return NULL;
}

/* Returns false if it was told to give up. If SPARING, it fails no request. */
static bool drain_writeback(struct daemon *daemon, bool sparing)
{
	int64_t flushed_ns = INT64_MAX;
	int64_t quiet_since_ns = clock_now_ns();
	bool told = false;

	daemon->flush_threads++;
	if (thread_start(NULL, "flowfs-flush", flush_caches, daemon) < 0)
		daemon->flush_threads--;

	for (;; clock_sleep_ns(STEP_NS)) {
		int64_t now_ns = clock_now_ns();
		if (!daemon->flush_threads)
			flushed_ns = MIN(flushed_ns, now_ns);

		/* Writeback that began after the flush is a live writer's, and could go on for
		 * ever. */
		int64_t oldest_ns = daemon_state(daemon).oldest_writeback_ns;
		if (flushed_ns <= now_ns && (oldest_ns == 0 || oldest_ns > flushed_ns))
			return true;

		/* The flush also waits for pages that a hung read or truncate holds. */
		if (oldest_ns != 0)
			quiet_since_ns = now_ns;
		else if (now_ns - quiet_since_ns > GRACE_NS && sparing)
			return true;
		else if (now_ns - quiet_since_ns > GRACE_NS)
			wind_down(daemon, SERVER_FAILING);

		if (!is_writeback_stuck(daemon))
			continue;
		if (daemon->ending & ENDING_FORCED)
			return false;
		if (!told) {
			char text[4 * KIB];

			describe_writeback(daemon, text, sizeof(text));
			daemon_tell(daemon, "%s", text);
			told = true;
		}
	}
}

struct at_risk {
	struct daemon *daemon;
	json_t *named; /* as a set */
};

static void name_at_risk(struct at_risk *risk, const char *path)
{
	if (json_object_get(risk->named, path))
		return;
	json_object_set_new_nocheck(risk->named, path, json_true());
	daemon_tell(risk->daemon,
		    "data written to %s may be lost: the mount ended before its writeback", path);
}

static void name_if_writable(const struct open_file *file, void *context)
{
	if (file->writable)
		name_at_risk(context, file->path);
}

static void name_losses(struct daemon *daemon)
{
	AUTO_JSON json_t *named = json_object();
	struct at_risk risk = {daemon, named};
	struct snapshots snapshots = daemon_snapshots(daemon);

	for (size_t i = 0; i < snapshots.count; i++)
		if (snapshots.list[i].record.writeback)
			name_at_risk(&risk, snapshots.list[i].record.path);
	snapshots_free(&snapshots);

	/* The flush has not come to these, which may have dirty pages too. */
	if (daemon->flush_threads)
		daemon_each_open_file(daemon, name_if_writable, &risk);
}

/*
 * When a hang has just ended, as a rehearsed one does with the mount, its calls all return at once,
 * and that takes a while. They are waited for as long as they keep coming.
 */
static void await_late_results(struct daemon *daemon)
{
	int64_t limit_ns = clock_now_ns() + LATE_NS;
	int64_t until_ns = limit_ns;

	for (unsigned before = UINT_MAX; clock_now_ns() < until_ns; clock_sleep_ns(STEP_NS)) {
		unsigned left = daemon_state(daemon).overdue;

		if (left == 0)
			return;
		if (left < before)
			until_ns = MIN(limit_ns, clock_now_ns() + LATE_GAP_NS);
		before = left;
	}
}

/* Other hosts and later mounts are not fenced off from these. */
static void list_outstanding(struct daemon *daemon)
{
	struct snapshots snapshots = daemon_snapshots(daemon);

	for (size_t i = 0; i < snapshots.count; i++) {
		const struct snapshot *snapshot = &snapshots.list[i];

		if (snapshot->abandoned && !snapshot->record.wait)
			daemon_tell(
				daemon,
				"operation '%s' is still outstanding after %s, and may yet take effect: %s",
				op_table[snapshot->record.op].name,
				units_duration(snapshot->wait.age_ns).text,
				request_describe(&snapshot->record, tracer_host(daemon->tracer))
					.text);
	}
	snapshots_free(&snapshots);
}

/* The log has these too, but it may lie on the same failed disk as the trace. */
static void echo_trace_losses(struct daemon *daemon, const struct trace_summary *trace)
{
	char text[PATH_MAX + 64];

	if (*trace->rescued) {
		snprintf(text, sizeof(text), "the rest of the trace is saved in '%s'",
			 trace->rescued);
		daemon_echo(daemon, text);
	}
	if (trace->dropped > 0) {
		snprintf(text, sizeof(text), "the trace lacks %llu dropped records",
			 (unsigned long long)trace->dropped);
		daemon_echo(daemon, text);
	}
}

static json_t *finish_trace(struct daemon *daemon)
{
	uint64_t requests = daemon->config->shortcut ? daemon_state(daemon).answered.requests
						     : daemon->monitor.flows;
	int status = runs_status(daemon);
	struct trace_summary trace;
	json_t *event = json_pack(
		"{s:s,s:I,s:I,s:I,s:b}", "event", "done", "requests", (json_int_t)requests,
		"timeouts", (json_int_t)daemon->monitor.timeouts, "failed",
		(json_int_t)daemon->monitor.failed, "aborted", daemon->monitor.aborting);

	json_object_set_new(event, "status", json_integer(status));
	tracer_retire(daemon->tracer, status);
	if (tracer_stop(daemon->tracer, TRACE_PATIENCE_NS, &trace) == -ENOENT)
		return event;

	echo_trace_losses(daemon, &trace);
	json_object_update_new(
		event, json_pack("{s:o,s:i,s:I,s:I,s:b}", "trace", hex_json(trace.path), "pieces",
				 (int)trace.pieces, "ops", (json_int_t)trace.ops, "dropped",
				 (json_int_t)trace.dropped, "complete", trace.complete));
	return event;
}

/* Closes the trace, and gives the clients their last event. */
static void conclude(struct daemon *daemon)
{
	list_outstanding(daemon);
	daemon->trace_threads += !spans_stop(daemon->monitor.spans);
	daemon->trace_threads += !locator_stop(daemon->monitor.locator);
	blocked_stop(daemon->blocked);
	stacks_stop(daemon->monitor.stacks);

	json_t *event = finish_trace(daemon);
	daemon->trace_threads += !metrics_stop(daemon);
	json_object_update_new(event,
			       json_pack("{s:I,s:I,s:I,s:b}", "blocked",
					 (json_int_t)blocked_count(daemon->blocked), "spans",
					 (json_int_t)spans_count(daemon->monitor.spans),
					 "lost_writes", (json_int_t)daemon->monitor.lost_writes,
					 "detaching", linger_is_attached(daemon)));
	if (daemon->config->shortcut)
		json_object_set_new(
			event, "unseen",
			json_integer((json_int_t)spans_count_unseen(daemon->monitor.spans)));
	log_flush(daemon->log, GRACE_NS);
	connections_relay(daemon->connections, json_pack("{s:s}", "event", "speaker"));
	connections_conclude(daemon->connections, event);
}

/* Whoever still has files open at UNTIL_NS gets errors. */
static void stop_serving(struct daemon *daemon, bool drained, int64_t until_ns)
{
	if (!wait_for(daemon, has_ended, until_ns - clock_now_ns())) {
		wind_down(daemon, SERVER_REFUSING);
		drained = drained && drain_writeback(daemon, false);
	}
	if (!drained)
		name_losses(daemon);
	wind_down(daemon, SERVER_FAILING | (drained ? 0 : SERVER_FAILING_WRITEBACK));
	await_late_results(daemon);

	/* Only now, since a release may have been waiting for those. */
	wait_for(daemon, is_idle, GRACE_NS);
	wind_down(daemon, SERVER_FAILING_ESSENTIAL);
	wait_for(daemon, has_let_go, GRACE_NS);
}

static void end_mounts(struct daemon *daemon)
{
	wait_for(daemon, is_released, RELEASES_NS);
	bool sparing = linger_is_wanted(daemon);
	bool drained = drain_writeback(daemon, sparing);
	sparing &= drained;
	linger_give_back(daemon, sparing);

	/* What those who still have files open do in this moment is in the trace. */
	int64_t until_ns = clock_now_ns() + GRACE_NS;
	if (sparing && linger_until(daemon, until_ns)) {
		await_late_results(daemon);
		linger_announce(daemon);
		conclude(daemon);
		linger(daemon);
		stop_serving(daemon, drained, clock_now_ns() + GRACE_NS);
		log_flush(daemon->log, GRACE_NS);
	} else {
		stop_serving(daemon, drained, until_ns);
		conclude(daemon);
	}
}

static void *shut_down(void *argument)
{
	struct daemon *daemon = argument;

	/* Nobody could clear a rehearsed hang later. */
	injector_clear(&daemon->monitor.injector);
	spans_refresh(daemon->monitor.spans);
	spans_catch_up(daemon->monitor.spans);
	if (daemon->config->shortcut)
		conclude(daemon);
	else
		end_mounts(daemon);

	int event_fd = daemon->event_fd;
	daemon_advance(daemon, DAEMON_ENDED);
	eventfd_write(event_fd, 1);
	return NULL;
}

void shutdown_begin(struct daemon *daemon, unsigned ending)
{
	/* A run ends by itself, but a mount only because somebody wants it gone. */
	daemon->ending |= ending | (daemon->plan.for_run ? 0 : ENDING_CUTS_OFF);

	/* With no thread to be had, it is better to answer nobody for a while than never to end. */
	if (daemon_advance(daemon, DAEMON_ENDING) < DAEMON_ENDING &&
	    thread_start(NULL, "flowfs-shutdown", shut_down, daemon) < 0) {
		daemon->ending |= ENDING_CUTS_OFF;
		shut_down(daemon);
	}
}

struct unmount_attempt {
	struct daemon *daemon;
	struct attachment *place; /* the one that was named; the others end with it */
	uint64_t client;
	unsigned files;
	char refusal[4 * KIB];
};

static void name_user(const struct open_file *file, void *context)
{
	struct unmount_attempt *attempt = context;

	if (attempt->files++ < LISTED)
		text_append(attempt->refusal, sizeof(attempt->refusal), " %s is open (pid %d, %s);",
			    file->path, file->opener->pid, file->opener->comm);
}

static void describe_users(struct unmount_attempt *attempt)
{
	struct daemon *daemon = attempt->daemon;
	struct snapshots snapshots = daemon_snapshots(daemon);
	char *text = attempt->refusal;
	const size_t size = sizeof(attempt->refusal);
	unsigned waiting = 0;

	snprintf(text, size, "%s is busy:", attempt->place->point);
	for (size_t i = 0; i < snapshots.count; i++) {
		const struct snapshot *snapshot = &snapshots.list[i];

		if (!snapshot->abandoned && waiting++ < LISTED)
			text_append(text, size, " pid %d waits for '%s' on %s;",
				    snapshot->record.pid, op_table[snapshot->record.op].name,
				    snapshot->record.path);
	}
	snapshots_free(&snapshots);
	if (daemon_each_open_file(daemon, name_user, attempt) + waiting == 0)
		text_append(text, size, " it holds a working directory or another mount;");
	text_append(text, size, " end that use, or run flowfs unmount --force");
}

static bool try_unmount(struct unmount_attempt *attempt)
{
	struct daemon *daemon = attempt->daemon;
	struct attachment *place = attempt->place;

	if (!wait_for(daemon, has_no_writeback, STUCK_NS) && is_writeback_stuck(daemon)) {
		describe_writeback(daemon, attempt->refusal, sizeof(attempt->refusal));
		return false;
	}
	if (daemon_is_ending(daemon))
		return true;

	bool in_use = !wait_for(daemon, is_released, RELEASES_NS);
	int r = in_use && daemon->plan.count > 1 ? -EBUSY : attachment_detach(place, false);

	/* If the path to the mount hangs, all we can know is whether files or requests are open. */
	if (r == -ETIMEDOUT)
		r = is_released(daemon) ? 0 : -EBUSY;
	if (r == -EBUSY)
		describe_users(attempt);
	else if (r < 0)
		snprintf(attempt->refusal, sizeof(attempt->refusal), "cannot unmount %s: %s",
			 place->point, strerror(-r));
	return r == 0;
}

static void *attempt_unmount(void *argument)
{
	struct unmount_attempt *attempt = argument;
	struct daemon *daemon = attempt->daemon;

	if (try_unmount(attempt))
		shutdown_begin(daemon, ENDING_CUTS_OFF);
	else
		connections_send(daemon->connections, attempt->client,
				 event_error(attempt->refusal));
	free(attempt);
	daemon->unmount_threads--;
	return NULL;
}

json_t *shutdown_unmount(const struct control_command *command)
{
	struct daemon *daemon = command->daemon;

	if (daemon->config->shortcut)
		return event_error(
			"a run with --shortcut has no mount, and ends with its command; flowfs trace stop ends its trace");

	connections_set_role(daemon->connections, command->client, ROLE_WATCHER);
	if (member_is_true(command->message, "force")) {
		shutdown_begin(daemon, ENDING_CUTS_OFF | ENDING_FORCED);
		return NULL;
	}

	struct unmount_attempt *attempt = malloc(sizeof(*attempt));
	if (!attempt)
		return event_error("the daemon is out of memory");
	*attempt = (struct unmount_attempt){
		.daemon = daemon, .place = command->mount->place, .client = command->client};
	daemon->unmount_threads++;
	if (thread_start(NULL, "flowfs-unmount", attempt_unmount, attempt) < 0)
		attempt_unmount(attempt);
	return NULL;
}
