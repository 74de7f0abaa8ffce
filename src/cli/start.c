#include "cli/start.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

#include "base/resident.h"
#include "base/text.h"
#include "base/units.h"
#include "base/words.h"
#include "control/meeting.h"
#include "daemon/life/daemon.h"
#include "daemon/life/namespace.h"
#include "library/program.h"

#define STEP_NS (100 * NS_PER_MS)
#define MEETING_TRIES 300
#define MIN_STARTUP_NS NS_PER_S      /* a deadline meant for one request is too short for a mount */
#define FAIL_OPEN_NS (30 * NS_PER_S) /* the longest that a job which can do without us waits */
#define OWNERS_DIFFER                                                                              \
	". In it, others' files show as nobody's and yours as in your primary group; chown, chgrp and ACLs can name no other user or group, so a new file gets its directory's group or your primary one, and cp -p your primary one; setuid programs do not work"

struct start {
	struct launcher *launcher;
	struct daemon_plan
		plan;       /* its meeting is held to the end, so that neighbours go on waiting */
	int64_t allowed_ns; /* 0 for no limit */
	int64_t began_ns;
	bool own_daemon;
};

static bool is_undecided(const struct start *start)
{
	const struct launcher *launcher = start->launcher;

	return (launcher->state == LAUNCHER_WAITING || launcher->state == LAUNCHER_DROPPED) &&
	       !launcher->signals.endings &&
	       (!start->allowed_ns || clock_now_ns() - start->began_ns < start->allowed_ns);
}

/* A step that ends far too late was suspended, and that time does not count. */
static void wait_a_step(struct start *start)
{
	int64_t due_ns = clock_now_ns() + STEP_NS;

	launcher_wait(start->launcher, due_ns);
	if (clock_now_ns() - due_ns > 2 * STEP_NS)
		start->began_ns += clock_now_ns() - due_ns;
}

static void await_answer(struct start *start)
{
	while (start->launcher->state == LAUNCHER_WAITING && is_undecided(start))
		wait_a_step(start);
}

static void join(struct start *start)
{
	struct launcher *launcher = start->launcher;

	snprintf(launcher->step, sizeof(launcher->step), "waiting for the daemon of another run");
	start->own_daemon = false;
	channel_send(&launcher->channel, plan_join_command(&start->plan));
	await_answer(start);
}

static void hold_meeting(struct daemon_plan *plan, int fd)
{
	cleanup_close(&plan->meeting_fd);
	plan->meeting_fd = fd;
}

static int name_meeting(struct place *place, const struct daemon_plan *plan, bool private)
{
	AUTO_JSON json_t *terms = plan->config->shortcut ? plan_unmounted_terms(plan)
				  : private              ? plan_terms(plan)
							 : NULL;

	return meeting_name(place, plan->mountpoints, plan->count, terms, private);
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
static int meet(struct start *start)
{
	struct daemon_plan *plan = &start->plan;
	unsigned refusals = 0;

	while (is_undecided(start)) {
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
			launcher_wait(start->launcher, clock_now_ns() + NS_PER_MS);
		} else if (first || fd < 0) {
			start->own_daemon = true;
			return fd < 0 ? -1 : take_fd(&fd);
		} else {
			hold_meeting(plan, -1);
			launcher_reset(start->launcher);
			start->launcher->channel.fd = take_fd(&fd);
			join(start);
		}
	}
	return -1;
}

/* The run that made the mount spelled its path in another way, or is in another namespace. */
static void join_occupant(struct start *start)
{
	struct launcher *launcher = start->launcher;
	struct mount_entry entry;
	struct error error;
	char point[PATH_MAX];

	message_unpack_bytes(launcher->event, "mount", point, sizeof(point));
	launcher_reset(launcher);
	if (mounts_find_flowfs(point, &entry, &error) < 0 ||
	    channel_connect(&launcher->channel, &entry, &error) < 0) {
		error_set(&error, -EALREADY, "flowfs is already mounted on %s", point);
		launcher_refuse(launcher, error.text);
		return;
	}
	join(start);

	/* We see the mount from where we are, which may be inside its private namespace. */
	json_object_del(launcher->welcome, "namespace");
}

static void join_or_spawn(struct start *start)
{
	struct launcher *launcher = start->launcher;
	struct error error;

	start->own_daemon = !start->plan.for_run;
	hold_meeting(&start->plan, start->plan.for_run ? meet(start) : -1);
	if (!start->own_daemon)
		return;

	launcher_reset(launcher);
	int fd = daemon_spawn(&start->plan, &error);
	launcher->channel.fd = MAX(fd, -1);
	if (fd < 0)
		launcher_refuse(launcher, error.text);
	await_answer(start);
	if (launcher->state == LAUNCHER_OCCUPIED)
		join_occupant(start);
}

static void move_to_private(struct start *start)
{
	struct launcher *launcher = start->launcher;
	AUTO_JSON json_t *event = json_incref(launcher->event);
	const char *reason = member_text(event, "text");
	struct error forbidden;

	if (start->own_daemon)
		launcher_await_hangup(launcher);
	start->plan.may_move = false;
	start->plan.private = namespace_probe(&forbidden) == 0;

	/* To share the daemon of another job is better than nothing. */
	if (!start->plan.private && start->own_daemon) {
		launcher_explain(
			launcher,
			"%s; and a private mount is not possible, since %s. Give --mountpoint with a new directory on a local disk, and use that path in the command",
			reason, forbidden.text);
		return;
	}

	launcher->held[0] = '\0'; /* the next daemon says what applies to its own mount */
	launcher_reset(launcher);
	join_or_spawn(start);
	if (start->plan.private && start->own_daemon && launcher->state >= LAUNCHER_MOUNTED)
		log_message(
			launcher_log(launcher),
			"using a private namespace, where only the command sees the mount: %s%s",
			reason,
			strcmp(member_text(launcher->welcome, "namespace"), "user") == 0
				? OWNERS_DIFFER
				: "");
}

static void give_up(const struct start *start)
{
	struct launcher *launcher = start->launcher;

	if (launcher->state != LAUNCHER_WAITING && launcher->state != LAUNCHER_DROPPED) {
		/* The user has been told why. */
	} else if (launcher->signals.endings) {
		launcher_explain(launcher, "interrupted while %s", launcher->step);
	} else if (launcher->state == LAUNCHER_DROPPED) {
		launcher_explain(launcher, "the daemon ended before it was ready");
	} else {
		launcher_explain(launcher,
				 "%s timed out after %s while %s: the store does not answer",
				 start->plan.config->shortcut ? "starting" : "mounting",
				 units_duration(start->allowed_ns).text, launcher->step);
	}
	if (!start->own_daemon)
		return;
	if (launcher->state == LAUNCHER_WAITING && launcher->daemon > 0)
		kill(launcher->daemon, SIGKILL);
	launcher_await_hangup(launcher);
}

/* In a child, since the program or a directory of PATH may lie on a store that hangs. */
static enum program_kind inspect(struct start *start, const char *program)
{
	struct launcher *launcher = start->launcher;
	char path[PATH_MAX];
	int status = 0;

	snprintf(launcher->step, sizeof(launcher->step), "reading %s",
		 words_fit(program, 200, false).text);
	pid_t child = fork();
	if (child == 0) {
		closefrom(STDIN_FILENO);
		program = program_find(program, path, sizeof(path));
		_exit((int)(program ? program_inspect(AT_FDCWD, program) : PROGRAM_ORDINARY));
	}
	while (child > 0 && waitpid(child, &status, WNOHANG) == 0) {
		if (!is_undecided(start)) {
			kill(child, SIGKILL);
			break;
		}
		wait_a_step(start);
	}
	return WIFEXITED(status) ? WEXITSTATUS(status) : PROGRAM_ORDINARY;
}

/* Gives up the shortcut where it would see nothing of PROGRAM, or an option needs a mount. */
static void choose_capture(struct start *start, const char *program)
{
	static const char *const kinds[] = {
		[PROGRAM_STATIC] = "is static, or made for another loader",
		[PROGRAM_SETUID] = "is setuid or setgid",
		[PROGRAM_GO] = "is a Go program",
	};
	struct config *config = start->plan.config;
	char *preface = start->launcher->preface;
	const size_t size = sizeof(start->launcher->preface);

	if (config_demands_mount(config)) {
		text_append(preface, size, "%s needs a mount", config_demands_mount(config));
	} else {
		enum program_kind kind = inspect(start, program);

		if (kind == PROGRAM_ORDINARY || kind >= COUNT_OF(kinds))
			return;
		text_append(preface, size, "'%s' %s, and no library can see its calls",
			    words_fit(program, 200, false).text, kinds[kind]);
		if (plan_traces_root(&start->plan)) {
			start->launcher->command_is_unseen = true;
			text_append(
				preface, size,
				", nor can / be mounted over: name the directories that it uses");
			return;
		}
	}
	text_append(preface, size, ": mounting, as without --shortcut");
	config_drop_shortcut(config);
}

bool start_mount(struct launcher *launcher, const struct daemon_plan *plan, const char *program)
{
	int64_t timeout_ns = config_timeout_ns(plan->config, OP_STAT, false);
	struct start start = {
		.launcher = launcher,
		.plan = *plan,
		.allowed_ns = timeout_ns ? MAX(timeout_ns, MIN_STARTUP_NS) : 0,
		.began_ns = clock_now_ns(),
	};

	/* A node may have a launcher for each core, so they share the system's libraries. */
	resident_make(RESIDENT_BUT_SYSTEM);
	if (!launcher_open(launcher, plan->config->fail_open))
		return false;
	if (launcher->fails_open)
		start.allowed_ns = MIN(start.allowed_ns ?: FAIL_OPEN_NS, FAIL_OPEN_NS);

	if (plan->config->shortcut)
		choose_capture(&start, program);

	enum namespace_mode mode = plan->for_run && !plan->config->shortcut
					   ? plan->config->namespace_mode
					   : NAMESPACE_HOST;
	struct error ignored;
	start.plan.meeting_fd = -1;
	start.plan.private = mode == NAMESPACE_PRIVATE ||
			     (mode == NAMESPACE_PREFER_PRIVATE && namespace_probe(&ignored) == 0);
	start.plan.may_move = !start.plan.private && mode != NAMESPACE_HOST;

	join_or_spawn(&start);
	if (launcher->state == LAUNCHER_REDIRECTED)
		move_to_private(&start);
	hold_meeting(&start.plan, -1);

	bool started = launcher->state >= LAUNCHER_MOUNTED;
	if (!started)
		give_up(&start);
	if (started || !launcher->fails_open)
		launcher_log(launcher);
	return started;
}
