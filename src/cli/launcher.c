#include "cli/launcher.h"

#include <poll.h>
#include <stdarg.h>

#include "base/text.h"
#include "base/words.h"
#include "cli/cli.h"
#include "cli/stderr_writer.h"

#define HANGUP "hangup" /* in place of an event: the connection has closed */

/* Any other event leaves the state as it is. */
static const struct {
	enum launcher_state from;
	const char *event;
	enum launcher_state to;
} transitions[] = {
	{LAUNCHER_WAITING, HANGUP, LAUNCHER_DROPPED},
	{LAUNCHER_WAITING, "occupied", LAUNCHER_OCCUPIED},
	{LAUNCHER_WAITING, "elsewhere", LAUNCHER_REDIRECTED},
	{LAUNCHER_WAITING, "error", LAUNCHER_REFUSED},
	{LAUNCHER_WAITING, "ready", LAUNCHER_MOUNTED},
	{LAUNCHER_MOUNTED, "left", LAUNCHER_LEFT},
	{LAUNCHER_MOUNTED, "done", LAUNCHER_DONE},
	{LAUNCHER_MOUNTED, HANGUP, LAUNCHER_DAEMON_DIED},
};

/* Returns whether the state has changed. */
static bool advance(struct launcher *launcher, const char *event)
{
	for (size_t i = 0; i < COUNT_OF(transitions); i++) {
		if (transitions[i].from == launcher->state &&
		    strcmp(transitions[i].event, event) == 0) {
			launcher->state = transitions[i].to;
			return true;
		}
	}
	return false;
}

bool launcher_open(struct launcher *launcher, bool fails_open)
{
	*launcher = (struct launcher){.channel = CHANNEL_NONE,
				      .stderr_writer = -1,
				      .fails_open = fails_open,
				      .step = "starting"};

	int r = signals_catch(&launcher->signals);
	if (r < 0)
		launcher_explain(launcher, "cannot watch for signals: %s", strerror(-r));
	return r == 0;
}

void launcher_reset(struct launcher *launcher)
{
	channel_close(&launcher->channel);
	launcher->state = LAUNCHER_WAITING;
}

/* The descriptor comes by value, since a log that is stuck outlives the launcher. */
static void write_messages(void *stderr_writer, const char *lines, size_t length)
{
	int fd = (intptr_t)stderr_writer < 0 ? STDERR_FILENO : (int)(intptr_t)stderr_writer;

	log_sink_fd(&fd, lines, length);
}

static bool make_log(struct launcher *launcher)
{
	if (!launcher->log) {
		launcher->stderr_writer = stderr_writer_start();
		launcher->log = log_new(write_messages, (void *)(intptr_t)launcher->stderr_writer);
	}
	return launcher->log != NULL;
}

struct log *launcher_log(struct launcher *launcher)
{
	if (!make_log(launcher))
		_exit(cli_fail(EXIT_RUN_FAILED, "out of memory or threads"));
	if (launcher->preface[0])
		log_message(launcher->log, "%s", launcher->preface);
	launcher->preface[0] = '\0';
	if (launcher->held[0])
		log_relay(launcher->log, launcher->held, strlen(launcher->held));
	launcher->held[0] = '\0';
	return launcher->log;
}

/* Until there is a mount, another daemon may have to be forked. */
static void relay(struct launcher *launcher, const char *text)
{
	size_t held = strlen(launcher->held), length = strlen(text);

	if (!launcher->log && launcher->state < LAUNCHER_MOUNTED &&
	    length < sizeof(launcher->held) - held)
		memcpy(launcher->held + held, text, length + 1);
	else
		log_relay(launcher_log(launcher), text, length);
}

void launcher_explain(struct launcher *launcher, const char *format, ...)
{
	char text[8 * KIB];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (!launcher->fails_open)
		log_message(launcher_log(launcher), "%s", text);
	else if (!*launcher->failure.text)
		error_set(&launcher->failure, 0, "%s", text);
}

void launcher_refuse(struct launcher *launcher, const char *text)
{
	if (launcher->state != LAUNCHER_OCCUPIED && launcher->state != LAUNCHER_REDIRECTED)
		launcher_explain(launcher, "%s", text);
	advance(launcher, "error");
}

static void take_message(struct launcher *launcher, json_t *message)
{
	const char *text = member_text(message, "text");

	if (message_is(message, "log")) {
		relay(launcher, text);
	} else if (message_is(message, "starting")) {
		launcher->daemon = (pid_t)member_integer(message, "pid");
		snprintf(launcher->step, sizeof(launcher->step), "%s",
			 member_text(message, "step"));
	} else if (message_is(message, "speaker")) {
		launcher->prints_summary = true;
	} else if (message_is(message, "abort")) {
		launcher->aborting = true;
	} else if (message_is(message, "error")) {
		launcher_refuse(launcher, text);
	} else if (advance(launcher, member_text(message, "event"))) {
		json_decref(launcher->event);
		launcher->event = json_incref(message);
		if (launcher->state == LAUNCHER_MOUNTED) {
			message_unpack_bytes(message, "mount", launcher->mount,
					     sizeof(launcher->mount));
			launcher->daemon = (pid_t)member_integer(message, "pid");
			launcher->welcome = json_incref(message);
		}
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
		advance(launcher, HANGUP);
		channel_close(&launcher->channel);
	}
}

static void take_signal(struct launcher *launcher)
{
	if (signals_take(&launcher->signals) == SIGUSR1 && launcher->state >= LAUNCHER_MOUNTED &&
	    launcher->channel.fd >= 0)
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

void launcher_await_hangup(struct launcher *launcher)
{
	int64_t until_ns = clock_now_ns() + EXIT_PATIENCE_NS;

	while (launcher->channel.fd >= 0 && clock_now_ns() < until_ns)
		launcher_wait(launcher, until_ns);
}

bool launcher_finish(struct launcher *launcher, int status)
{
	unsigned passed_on = UINT_MAX;

	/* The first request to end is a plain one, and a second signal makes it a forced one. */
	while (launcher->state == LAUNCHER_MOUNTED) {
		if (passed_on != launcher->signals.endings)
			channel_send(&launcher->channel,
				     json_pack("{s:s,s:i,s:b,s:b}", "command", "stop", "status",
					       status, "signalled", launcher->signals.endings > 0,
					       "force", launcher->signals.endings > 1));
		passed_on = launcher->signals.endings;
		status = STATUS_UNKNOWN; /* the daemon counts those that it is told */
		launcher_wait(launcher, INT64_MAX);
	}
	if (launcher->state == LAUNCHER_DONE)
		launcher_await_hangup(launcher);
	if (launcher->state == LAUNCHER_DAEMON_DIED)
		log_message(launcher->log, "the daemon (pid %d) died: the trace has no footer",
			    launcher->daemon);
	return launcher->state != LAUNCHER_DAEMON_DIED;
}

json_int_t launcher_total(const struct launcher *launcher, const char *key)
{
	return member_integer(launcher->event, key);
}

bool launcher_tell_lost_writes(struct launcher *launcher)
{
	json_int_t lost = launcher_total(launcher, "lost_writes");

	if (lost > 0)
		log_message(launcher->log, LOST_WRITES_FORMAT, words_count(lost, "write").text);
	return lost > 0;
}

static void finish_log(struct launcher *launcher)
{
	if (launcher->log) {
		log_flush(launcher->log, EXIT_PATIENCE_NS);
		log_free(launcher->log);
	}
	stderr_writer_finish(launcher->stderr_writer, EXIT_PATIENCE_NS);
}

void launcher_exec(char **argv)
{
	execvp(argv[0], argv);
	_exit(cli_fail(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run '%s': %s",
		       argv[0], strerror(errno)));
}

void launcher_become(struct launcher *launcher, char **argv, char **environment)
{
	char line[sizeof(launcher->failure.text) + 64];

	snprintf(line, sizeof(line), "%s%s",
		 launcher->signals.endings ? "" : "running the command untraced: ",
		 launcher->failure.text);
	if (make_log(launcher))
		log_message(launcher->log, "%s", line);
	else
		cli_fail(0, "%s", line);
	if (launcher->signals.endings)
		return;

	/* Every descriptor of ours is closed by the exec, and every other thread ended. */
	finish_log(launcher);
	signals_hand_over(&launcher->signals);
	environ = environment;
	launcher_exec(argv);
}

void launcher_close(struct launcher *launcher)
{
	finish_log(launcher);
	channel_close(&launcher->channel);
	signals_close(&launcher->signals);
	json_decref(launcher->welcome);
	json_decref(launcher->event);
	stderr_writer_inherit_files();
}
