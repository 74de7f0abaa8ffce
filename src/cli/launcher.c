#include "cli/launcher.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/cli.h"
#include "cli/stderr_writer.h"
#include "control/meeting.h"
#include "daemon/namespace.h"

#define STEP_NS (100 * NS_PER_MS)
#define MEETING_TRIES 300
#define MIN_STARTUP_NS NS_PER_S /* a deadline meant for one request is too short for a mount */

/* The descriptor comes by value, since a log that is stuck outlives the launcher. */
static void write_messages(void *stderr_writer, const char *lines, size_t length)
{
	int fd = (intptr_t)stderr_writer < 0 ? STDERR_FILENO : (int)(intptr_t)stderr_writer;

	log_sink_fd(&fd, lines, length);
}

/* Made on first use: it has a thread, and the daemon must be forked before there is one. */
static struct log *messages(struct launcher *launcher)
{
	if (!launcher->log) {
		launcher->stderr_writer = stderr_writer_start();
		launcher->log = log_new(write_messages, (void *)(intptr_t)launcher->stderr_writer);
	}
	if (!launcher->log)
		_exit(cli_fail(EXIT_RUN_FAILED, "out of memory or threads"));
	return launcher->log;
}

static void take_message(struct launcher *launcher, json_t *message)
{
	const char *text = member_text(message, "text");

	if (message_is(message, "log")) {
		log_relay(messages(launcher), text, strlen(text));
	} else if (message_is(message, "starting")) {
		launcher->daemon = (pid_t)member_integer(message, "pid");
		snprintf(launcher->step, sizeof(launcher->step), "%s",
			 member_text(message, "step"));
	} else if (message_is(message, "ready") && !launcher->ready) {
		message_unpack_bytes(message, "mount", launcher->mount, sizeof(launcher->mount));
		launcher->daemon = (pid_t)member_integer(message, "pid");
		launcher->welcome = json_incref(message);
		launcher->ready = true;
	} else if (message_is(message, "elsewhere")) {
		snprintf(launcher->elsewhere, sizeof(launcher->elsewhere), "%s", text);
		launcher->refused = true;
	} else if (message_is(message, "occupied")) {
		message_unpack_bytes(message, "mount", launcher->mount, sizeof(launcher->mount));
		launcher->occupied = launcher->may_join;
	} else if (message_is(message, "speaker")) {
		launcher->speaker = true;
	} else if (message_is(message, "error")) {
		if (!launcher->occupied && !*launcher->elsewhere)
			log_message(messages(launcher), "%s", text);
		launcher->refused = true;
	} else if (message_is(message, "abort")) {
		launcher->aborting = true;
	} else if ((message_is(message, "done") || message_is(message, "left")) &&
		   !launcher->done) {
		launcher->left = message_is(message, "left");
		launcher->done = json_incref(message);
	}
}

static void take_messages(struct launcher *launcher)
{
	json_t *message;
	int r;

	while ((r = channel_receive(&launcher->channel, 0, &message)) == 0) {
		take_message(launcher, message);
		json_decref(message);
	}
	if (r != -ETIMEDOUT) {
		launcher->gone = true;
		channel_close(&launcher->channel);
	}
}

static void take_signal(struct launcher *launcher)
{
	if (signals_take(&launcher->signals) == SIGUSR1 && launcher->ready && !launcher->gone)
		kill(launcher->daemon, SIGUSR1);
}

void launcher_wait(struct launcher *launcher, int64_t until_ns)
{
	struct pollfd fds[] = {{launcher->channel.fd, POLLIN, 0},
			       {launcher->signals.fd, POLLIN, 0}};
	struct timespec left = clock_timespec(MAX(until_ns - clock_now_ns(), 0));

	ppoll(fds, COUNT_OF(fds), &left, NULL);
	if (fds[0].revents)
		take_messages(launcher);
	if (fds[1].revents)
		take_signal(launcher);
}

static void await_hangup(struct launcher *launcher)
{
	int64_t until_ns = clock_now_ns() + EXIT_PATIENCE_NS;

	while (!launcher->gone && clock_now_ns() < until_ns)
		launcher_wait(launcher, until_ns);
}

static bool is_undecided(const struct launcher *launcher, int64_t until_ns)
{
	return !launcher->ready && !launcher->refused && !launcher->signals.endings &&
	       clock_now_ns() - launcher->suspended_ns < until_ns;
}

/* A step that ends far too late was suspended, and that time does not count. */
static void await_answer(struct launcher *launcher, int64_t until_ns)
{
	while (!launcher->gone && is_undecided(launcher, until_ns)) {
		int64_t due_ns = clock_now_ns() + STEP_NS;

		launcher_wait(launcher, due_ns);
		if (clock_now_ns() - due_ns > 2 * STEP_NS)
			launcher->suspended_ns += clock_now_ns() - due_ns;
	}
}

static void join(struct launcher *launcher, const struct daemon_plan *plan, int64_t until_ns)
{
	snprintf(launcher->step, sizeof(launcher->step), "waiting for the daemon of another run");
	launcher->started_daemon = launcher->refused = launcher->gone = false;
	channel_send(&launcher->channel, runs_request(plan));
	await_answer(launcher, until_ns);
}

static int name_meeting(struct place *place, const struct daemon_plan *plan, bool private)
{
	AUTO_JSON json_t *terms = private ? runs_terms(plan) : NULL;

	return meeting_name(place, plan->mountpoints, plan->count, terms);
}

/* A neighbour has found that the host's namespace will not do. */
static void follow_neighbours(struct daemon_plan *plan)
{
	struct place place;

	if (plan->may_move && name_meeting(&place, plan, true) == 0 && meeting_is_held(&place)) {
		plan->private = true;
		plan->may_move = false;
	}
}

/* Returns a listening socket if it falls to us to start the daemon, or else -1. */
static int meet(struct launcher *launcher, struct daemon_plan *plan, int64_t until_ns)
{
	unsigned refusals = 0;

	while (is_undecided(launcher, until_ns)) {
		struct place place;
		bool first = false;
		bool private = plan->private;
		int r = name_meeting(&place, plan, private);
		AUTO_CLOSE int fd = r < 0 ? r : meeting_attend(&place, &first);

		/* Only now, since that neighbour leaves one place after it has taken the other. */
		follow_neighbours(plan);
		if (plan->private != private)
			continue;

		/* A killed daemon with a stuck thread keeps the name, and never answers. */
		if (fd == -EAGAIN && refusals++ < MEETING_TRIES) {
			launcher_wait(launcher, clock_now_ns() + NS_PER_MS);
		} else if (first || fd < 0) {
			launcher->started_daemon = true;
			return fd < 0 ? -1 : take_fd(&fd);
		} else {
			cleanup_close(&launcher->meeting_fd);
			launcher->meeting_fd = -1;
			launcher->channel.fd = take_fd(&fd);
			join(launcher, plan, until_ns);
		}
	}
	return -1;
}

/* The run that made the mount spelled its path in another way. */
static void join_occupant(struct launcher *launcher, const struct daemon_plan *plan,
			  int64_t until_ns)
{
	struct mount_entry entry;
	struct error error;

	channel_close(&launcher->channel);
	launcher->occupied = false;
	if (mounts_find_flowfs(launcher->mount, &entry, &error) < 0 ||
	    channel_connect(&launcher->channel, &entry, &error) < 0)
		log_message(messages(launcher), "flowfs is already mounted on %s", launcher->mount);
	else
		join(launcher, plan, until_ns);
}

static void start_daemon(struct launcher *launcher, struct daemon_plan plan, int64_t until_ns)
{
	struct error error;

	plan.meeting_fd = launcher->meeting_fd;
	int fd = daemon_spawn(&plan, &error);
	launcher->channel.fd = MAX(fd, -1);
	launcher->gone = launcher->refused = fd < 0;
	if (fd < 0)
		log_message(messages(launcher), "%s", error.text);
	await_answer(launcher, until_ns);
	if (launcher->occupied)
		join_occupant(launcher, &plan, until_ns);
}

static void attend(struct launcher *launcher, struct daemon_plan *plan, int64_t until_ns)
{
	launcher->started_daemon = !plan->for_run;
	int fd = plan->for_run ? meet(launcher, plan, until_ns) : -1;

	cleanup_close(&launcher->meeting_fd);
	launcher->meeting_fd = fd;
	if (launcher->started_daemon)
		start_daemon(launcher, *plan, until_ns);
}

/* The daemon has said that the host's namespace will not do. */
static void move(struct launcher *launcher, struct daemon_plan *plan, int64_t until_ns)
{
	char reason[sizeof(launcher->elsewhere)];
	struct error forbidden;

	if (launcher->started_daemon)
		await_hangup(launcher);
	snprintf(reason, sizeof(reason), "%s", launcher->elsewhere);
	plan->may_move = false;
	plan->private = namespace_probe(&forbidden) == 0;

	/* To share the daemon of another job is better than nothing. */
	if (!plan->private && launcher->started_daemon) {
		log_message(
			messages(launcher),
			"%s; and a private mount is not possible, since %s. Give --mountpoint with a new directory on a local disk, and use that path in the command",
			reason, forbidden.text);
		return;
	}

	channel_close(&launcher->channel);
	launcher->elsewhere[0] = '\0';
	launcher->refused = launcher->gone = false;
	attend(launcher, plan, until_ns);
	if (plan->private && launcher->started_daemon && launcher->ready)
		log_message(messages(launcher),
			    "using a private namespace, where only the command sees the mount: %s",
			    reason);
}

static void give_up(struct launcher *launcher, int64_t allowed_ns)
{
	if (launcher->refused) {
		/* The daemon has said why. */
	} else if (launcher->signals.endings) {
		log_message(messages(launcher), "interrupted while %s", launcher->step);
	} else if (launcher->gone) {
		log_message(messages(launcher), "the daemon ended before the mount was ready");
	} else {
		log_message(messages(launcher),
			    "mounting timed out after %s while %s: the store does not answer",
			    units_duration(allowed_ns).text, launcher->step);
	}
	if (!launcher->started_daemon)
		return;
	if (!launcher->refused && !launcher->gone && launcher->daemon > 0)
		kill(launcher->daemon, SIGKILL);
	await_hangup(launcher);
}

bool launcher_start(struct launcher *launcher, const struct daemon_plan *plan)
{
	int64_t allowed_ns = config_timeout_ns(plan->config, OP_STAT, false);
	if (allowed_ns)
		allowed_ns = MAX(allowed_ns, MIN_STARTUP_NS);
	int64_t until_ns = allowed_ns ? clock_now_ns() + allowed_ns : INT64_MAX;

	*launcher = (struct launcher){
		.channel = CHANNEL_NONE,
		.stderr_writer = -1,
		.step = "starting",
		.meeting_fd = -1,
		.may_join = plan->for_run,
	};
	if (signals_catch(&launcher->signals) < 0) {
		perror("flowfs: cannot watch for signals");
		return false;
	}

	enum namespace_mode mode = plan->for_run ? plan->config->namespace_mode : NAMESPACE_HOST;
	struct daemon_plan chosen = *plan;
	struct error ignored;
	chosen.private = mode == NAMESPACE_PRIVATE ||
			 (mode == NAMESPACE_PREFER_PRIVATE && namespace_probe(&ignored) == 0);
	chosen.may_move = !chosen.private && mode != NAMESPACE_HOST;

	attend(launcher, &chosen, until_ns);
	if (*launcher->elsewhere)
		move(launcher, &chosen, until_ns);
	cleanup_close(&launcher->meeting_fd);
	if (!launcher->ready)
		give_up(launcher, allowed_ns);
	return messages(launcher) && launcher->ready;
}

bool launcher_finish(struct launcher *launcher)
{
	unsigned passed_on = UINT_MAX;

	/* The first request to end is a plain one, and a second signal makes it a forced one. */
	while (!launcher->done && !launcher->gone) {
		if (passed_on != launcher->signals.endings)
			channel_send(&launcher->channel,
				     json_pack("{s:s,s:b,s:b}", "command", "stop", "signalled",
					       launcher->signals.endings > 0, "force",
					       launcher->signals.endings > 1));
		passed_on = launcher->signals.endings;
		launcher_wait(launcher, INT64_MAX);
	}
	if (!launcher->left)
		await_hangup(launcher);
	if (!launcher->done)
		log_message(launcher->log, "the daemon (pid %d) died: the trace has no footer",
			    launcher->daemon);
	return launcher->done != NULL;
}

json_int_t launcher_total(const struct launcher *launcher, const char *key)
{
	return member_integer(launcher->done, key);
}

void launcher_close(struct launcher *launcher)
{
	if (launcher->log) {
		log_flush(launcher->log, EXIT_PATIENCE_NS);
		log_free(launcher->log);
	}
	stderr_writer_finish(launcher->stderr_writer, EXIT_PATIENCE_NS);
	channel_close(&launcher->channel);
	signals_close(&launcher->signals);
	json_decref(launcher->welcome);
	json_decref(launcher->done);
	stderr_writer_inherit_files();
}
