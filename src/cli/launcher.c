#include "cli/launcher.h"

#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/courier.h"

#define EXIT_PATIENCE_NS (400 * NS_PER_MS)
#define MIN_STARTUP_NS NS_PER_S /* a deadline meant for one request is too short for a mount */

static void take_message(struct launcher *launcher, json_t *message)
{
	const char *text = member_text(message, "text");

	if (message_is(message, "log")) {
		log_relay(launcher->log, text, strlen(text));
	} else if (message_is(message, "starting")) {
		launcher->daemon = (pid_t)member_integer(message, "pid");
		snprintf(launcher->step, sizeof(launcher->step), "%s",
			 member_text(message, "step"));
	} else if (message_is(message, "ready")) {
		message_unpack_bytes(message, "mount", launcher->mount, sizeof(launcher->mount));
		launcher->ready = true;
	} else if (message_is(message, "error")) {
		log_message(launcher->log, "%s", text);
		launcher->refused = true;
	} else if (message_is(message, "abort")) {
		launcher->aborting = true;
	} else if (message_is(message, "done") && !launcher->done) {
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
	struct signalfd_siginfo info;
	int64_t now_ns = clock_now_ns();

	if (read(launcher->signal_fd, &info, sizeof(info)) != sizeof(info) ||
	    info.ssi_signo == SIGCHLD || info.ssi_signo == SIGPIPE)
		return;
	if (info.ssi_signo == SIGUSR1) {
		if (launcher->ready && !launcher->gone)
			kill(launcher->daemon, SIGUSR1);
		return;
	}
	if (launcher->signals > 0 && now_ns - launcher->signalled_ns < REPEATED_SIGNAL_NS)
		return;
	launcher->signals++;
	launcher->signalled_ns = now_ns;
	launcher->last_signal = (int)info.ssi_signo;
	launcher->from_terminal = info.ssi_code == SI_KERNEL;
}

void launcher_wait(struct launcher *launcher, int64_t until_ns)
{
	struct pollfd fds[] = {{launcher->channel.fd, POLLIN, 0}, {launcher->signal_fd, POLLIN, 0}};
	struct timespec left = clock_timespec(MAX(until_ns - clock_now_ns(), 0));

	ppoll(fds, COUNT_OF(fds), &left, NULL);
	if (fds[0].revents)
		take_messages(launcher);
	if (fds[1].revents)
		take_signal(launcher);
}

static int catch_signals(struct launcher *launcher)
{
	static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigaddset(&set, SIGPIPE);
	sigaddset(&set, SIGUSR1);
	for (size_t i = 0; i < COUNT_OF(endings); i++) {
		struct sigaction inherited;

		/* nohup means it. A shell ignores SIGINT for "&" only as a habit. */
		sigaction(endings[i], NULL, &inherited);
		if (endings[i] != SIGHUP || inherited.sa_handler != SIG_IGN)
			sigaddset(&set, endings[i]);
	}
	sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &launcher->original_sigchld);
	sigprocmask(SIG_BLOCK, &set, &launcher->original_mask);
	return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

static void await_hangup(struct launcher *launcher)
{
	int64_t until_ns = clock_now_ns() + EXIT_PATIENCE_NS;

	while (!launcher->gone && clock_now_ns() < until_ns)
		launcher_wait(launcher, until_ns);
}

static bool await_ready(struct launcher *launcher, const struct config *config)
{
	int64_t allowed_ns = config_timeout_ns(config, OP_STAT, false);
	int64_t until_ns =
		allowed_ns ? clock_now_ns() + MAX(allowed_ns, MIN_STARTUP_NS) : INT64_MAX;

	while (!launcher->ready && !launcher->refused && !launcher->gone && !launcher->signals &&
	       clock_now_ns() < until_ns)
		launcher_wait(launcher, until_ns);
	if (launcher->ready)
		return true;

	if (launcher->gone && !launcher->refused)
		log_message(launcher->log, "the daemon ended before the mount was ready");
	if (!launcher->gone && !launcher->refused) {
		if (launcher->signals)
			log_message(launcher->log, "interrupted while %s", launcher->step);
		else
			log_message(
				launcher->log,
				"mounting timed out after %s while %s: the store does not answer",
				units_duration(MAX(allowed_ns, MIN_STARTUP_NS)).text,
				launcher->step);
		if (launcher->daemon > 0)
			kill(launcher->daemon, SIGKILL);
	}
	await_hangup(launcher);
	return false;
}

/* The descriptor comes by value, since a log that is stuck outlives the launcher. */
static void write_messages(void *courier, const char *lines, size_t length)
{
	int fd = (intptr_t)courier < 0 ? STDERR_FILENO : (int)(intptr_t)courier;

	log_sink_fd(&fd, lines, length);
}

bool launcher_start(struct launcher *launcher, const struct daemon_plan *plan)
{
	struct error error;

	*launcher = (struct launcher){.channel = CHANNEL_NONE, .step = "starting"};
	launcher->signal_fd = catch_signals(launcher);

	int fd = daemon_spawn(plan, &error);
	launcher->channel.fd = MAX(fd, -1);
	launcher->courier = courier_start();
	launcher->log = log_new(write_messages, (void *)(intptr_t)launcher->courier);
	if (fd >= 0 && launcher->signal_fd >= 0 && launcher->log)
		return await_ready(launcher, plan->config);

	fprintf(stderr, "flowfs: %s\n",
		fd < 0 ? error.text : "out of memory, threads or descriptors");
	return false;
}

bool launcher_finish(struct launcher *launcher)
{
	unsigned passed_on = 0;

	/* The first request to end is a plain one, and a second signal makes it a forced one. */
	while (!launcher->done && !launcher->gone) {
		if (passed_on < MAX(launcher->signals, 1)) {
			passed_on = MAX(launcher->signals, 1);
			channel_send(&launcher->channel, json_pack("{s:s,s:b}", "command", "stop",
								   "force", passed_on > 1));
		}
		launcher_wait(launcher, INT64_MAX);
	}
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
	courier_finish(launcher->courier, EXIT_PATIENCE_NS);
	channel_close(&launcher->channel);
	cleanup_close(&launcher->signal_fd);
	json_decref(launcher->done);
}
