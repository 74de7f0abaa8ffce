#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/launch.h"
#include "base/text.h"
#include "daemon/internal.h"

#define LAUNCHER_FD 3
#define MEETING_FD 4
#define RELAY_BACKLOG MIB
#define FAREWELL_NS (300 * NS_PER_MS)

static void relay(struct daemon *daemon, const char *lines, size_t length)
{
	listener_relay(daemon->listener,
		       json_pack("{s:s,s:s%}", "event", "log", "text", lines, length));
}

static void write_log(void *context, const char *lines, size_t length)
{
	struct daemon *daemon = context;
	int fd = daemon->log_fd;

	if (fd >= 0) {
		log_sink_fd(&fd, lines, length);
		return;
	}

	/* Waiting here makes the log drop, and count, what a slow reader cannot take. */
	while (listener_backlog(daemon->listener) > RELAY_BACKLOG)
		clock_sleep_ns(10 * NS_PER_MS);
	relay(daemon, lines, length);
	if (listener_count(daemon->listener, ROLE_OWNER) == 0)
		log_sink_syslog(NULL, lines, length);
}

void daemon_echo(struct daemon *daemon, const char *text)
{
	char line[4 * KIB] = "flowfs: ";

	if (daemon->log_fd < 0)
		return;
	text_printable(line + strlen(line), sizeof(line) - strlen(line) - 1, text);
	text_append(line, sizeof(line), "\n");
	relay(daemon, line, strlen(line));
}

void daemon_tell(struct daemon *daemon, const char *format, ...)
{
	char text[4 * KIB];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	log_message(daemon->log, "%s", text);
	daemon_echo(daemon, text);
}

static void owner_left(void *context)
{
	struct daemon *daemon = context;

	if (daemon->server && listener_count(daemon->listener, ROLE_OWNER) == 0)
		shutdown_begin(daemon, false);
}

static void take_signal(struct daemon *daemon, int signal_fd)
{
	struct signalfd_siginfo info;
	int64_t now_ns = clock_now_ns();

	if (read(signal_fd, &info, sizeof(info)) != sizeof(info))
		return;
	if (info.ssi_signo == SIGUSR1) {
		status_log(daemon);
		return;
	}
	if (!daemon->signalled_ns)
		daemon->signalled_ns = now_ns;
	shutdown_begin(daemon, now_ns - daemon->signalled_ns > REPEATED_SIGNAL_NS);
}

json_t *daemon_ready_event(const struct daemon *daemon)
{
	return json_pack("{s:s,s:i,s:o}", "event", "ready", "pid", getpid(), "mount",
			 hex_json(daemon->estate->point));
}

static void take_event(struct daemon *daemon, struct server_state *known)
{
	eventfd_t ignored;

	eventfd_read(daemon->event_fd, &ignored);
	struct server_state state = server_state(daemon->server);
	if (state.ready && !known->ready) {
		log_flush(daemon->log, FAREWELL_NS);
		listener_broadcast(daemon->listener, daemon_ready_event(daemon));
	}
	if (state.aborting && !known->aborting) {
		listener_broadcast(daemon->listener, json_pack("{s:s}", "event", "abort"));
		shutdown_begin(daemon, true);
	}
	if (state.disconnected && !known->disconnected) {
		/* The next mount may get our device number, by which older commands go. */
		listener_shut(daemon->listener);
		shutdown_begin(daemon, false);
	}
	*known = state;
}

static void serve(struct daemon *daemon, int signal_fd)
{
	struct server_state known = {0};
	struct pollfd fds[] = {{signal_fd, POLLIN, 0}, {daemon->event_fd, POLLIN, 0}};

	while (!daemon->done) {
		listener_poll(daemon->listener, fds, COUNT_OF(fds), crew_check_linger(daemon));
		if (fds[0].revents)
			take_signal(daemon, signal_fd);
		if (fds[1].revents)
			take_event(daemon, &known);
	}
}

/* Frees everything if nothing is stuck, so that leak checkers can vouch for the rest. */
static bool tear_down(struct daemon *daemon)
{
	/* While the connection lasts, libfuse would unmount whatever is at our path by now. */
	if (estate_is_connected(daemon->estate))
		return false;
	if (daemon->flushing || daemon->unmounting || daemon->errands ||
	    !server_free(daemon->server))
		return false;

	daemon->estate->fuse_fd = -1;
	fuse_session_unmount(daemon->session);
	fuse_session_destroy(daemon->session);
	fs_free(daemon->fs);
	tracer_free(daemon->tracer);
	backing_engine_destroy(&daemon->engine);
	json_decref(daemon->crew.terms);
	return true;
}

static void say_farewell(struct daemon *daemon)
{
	int64_t until_ns = clock_now_ns() + FAREWELL_NS;

	listener_close(daemon->listener);
	while (listener_backlog(daemon->listener) > 0 && clock_now_ns() < until_ns)
		listener_poll(daemon->listener, NULL, 0, 10);
}

/* Whoever reads the launcher's output must not be kept waiting by a daemon that is stuck. */
static void leave_launcher(int socket, int *meeting_fd)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	signal(SIGCHLD, SIG_DFL);
	prctl(PR_SET_NAME, "flowfs");

	/* Out of the way first, since either may have the other's new number. */
	int meeting = fcntl(*meeting_fd, F_DUPFD, MEETING_FD + 1);
	dup3(fcntl(socket, F_DUPFD, MEETING_FD + 1), LAUNCHER_FD, O_CLOEXEC);
	*meeting_fd = meeting < 0 ? -1 : dup3(meeting, MEETING_FD, O_CLOEXEC);
	closefrom(MAX(LAUNCHER_FD, *meeting_fd) + 1);

	int null = open("/dev/null", O_RDWR);
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	if (null > STDERR_FILENO)
		close(null);
}

static int open_signals(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	sigaddset(&set, SIGHUP);
	sigaddset(&set, SIGUSR1);
	return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

static _Noreturn void daemon_main(const struct daemon_plan *plan, int socket)
{
	struct daemon daemon = {
		.plan = *plan, .config = plan->config, .log_fd = -1, .started_ns = clock_now_ns()};
	struct error error;

	leave_launcher(socket, &daemon.plan.meeting_fd);
	daemon.crew = (struct crew){.terms = crew_terms(plan),
				    .expected = plan->for_run ? launch_local_size() : 0};
	daemon.estate = guardian_start();
	daemon.listener =
		listener_new(&(struct listener_hooks){commands_handle, owner_left, &daemon});
	daemon.event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	daemon.log = daemon.listener ? log_new(write_log, &daemon) : NULL;

	int signal_fd = open_signals();
	if (!daemon.estate || !daemon.log || daemon.event_fd < 0 || signal_fd < 0) {
		error_set(&error, -errno, "cannot start the daemon: %s", strerror(errno));
		channel_send(&(struct channel){.fd = LAUNCHER_FD}, event_error(error.text));
		_exit(EXIT_FAILURE);
	}
	listener_adopt(daemon.listener, LAUNCHER_FD, plan->launcher);

	if (startup_run(&daemon, &error) < 0) {
		log_flush(daemon.log, FAREWELL_NS);
		listener_broadcast(daemon.listener, event_error(error.text));
		_exit(EXIT_FAILURE);
	}

	serve(&daemon, signal_fd);
	say_farewell(&daemon);
	if (tear_down(&daemon))
		exit(EXIT_SUCCESS);
	_exit(EXIT_SUCCESS);
}

int daemon_spawn(const struct daemon_plan *plan, struct error *error)
{
	int pair[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return error_set(error, -errno, "cannot start the daemon: %s", strerror(errno));

	AUTO_CLOSE int ours = pair[0];
	AUTO_CLOSE int theirs = pair[1];
	fflush(NULL);
	pid_t parent = getppid();
	pid_t child = fork();
	if (child < 0)
		return error_set(error, -errno, "cannot start the daemon: %s", strerror(errno));

	/* Twice, so that the daemon is nobody's child to wait for. */
	if (child == 0) {
		setsid();
		launch_unbind(parent);
		if (fork() == 0)
			daemon_main(plan, theirs);
		_exit(EXIT_SUCCESS);
	}
	waitpid(child, NULL, 0);
	return take_fd(&ours);
}
