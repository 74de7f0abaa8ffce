#include "daemon/life/daemon.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/launch.h"
#include "base/resident.h"
#include "daemon/life/blocked.h"
#include "daemon/life/commands.h"
#include "daemon/life/displaced.h"
#include "daemon/life/kernel_side.h"
#include "daemon/life/messages.h"
#include "daemon/life/metrics.h"
#include "daemon/life/runs.h"
#include "daemon/life/shutdown.h"
#include "daemon/life/startup.h"
#include "daemon/life/status.h"
#include "daemon/life/stores.h"

#define LAUNCHER_FD 3
#define MEETING_FD 4
#define FAREWELL_NS (300 * NS_PER_MS)

static void owner_left(void *context)
{
	struct daemon *daemon = context;

	if (connections_count(daemon->connections, ROLE_OWNER) == 0)
		shutdown_begin(daemon, 0);
}

static void take_command(void *context, uint64_t client, const json_t *message)
{
	struct daemon *daemon = context;
	unsigned joined = daemon->runs.joined;

	commands_handle(daemon, client, message);
	if (daemon->runs.joined != joined)
		kernel_side_expect_command(daemon->kernel_side);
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

	/* A scheduler signals every process of a job, whose command then has its state to save. */
	if (daemon->plan.for_run && !daemon_is_ending(daemon))
		return;
	if (!daemon->signalled_ns)
		daemon->signalled_ns = now_ns;

	bool again = now_ns - daemon->signalled_ns > REPEATED_SIGNAL_NS;
	shutdown_begin(daemon, again ? ENDING_CUTS_OFF | ENDING_FORCED : 0);
}

static void take_event(struct daemon *daemon, bool *ready, bool *aborted)
{
	eventfd_t ignored;

	eventfd_read(daemon->event_fd, &ignored);
	if (!*ready && daemon_state(daemon).ready) {
		*ready = true;
		log_flush(daemon->log, FAREWELL_NS);
		connections_broadcast(daemon->connections, daemon_ready_event(daemon));
		kernel_side_expect_command(daemon->kernel_side);
	}
	if (daemon->monitor.aborting && !*aborted) {
		*aborted = true;
		connections_broadcast(daemon->connections, json_pack("{s:s}", "event", "abort"));

		/* With no mount to end, the trace goes on until the runs have ended their commands.
		 */
		if (!daemon->config->shortcut || daemon->runs.last_client)
			shutdown_begin(daemon, ENDING_CUTS_OFF | ENDING_FORCED);
	}
	FOR_EACH_MOUNT(mount, daemon)
		if (server_state(mount->server).disconnected)
			shutdown_begin(daemon, 0);
}

static void say_farewell(struct daemon *daemon)
{
	int64_t until_ns = clock_now_ns() + FAREWELL_NS;

	connections_close(daemon->connections);
	while (connections_backlog(daemon->connections) > 0 && clock_now_ns() < until_ns)
		connections_poll(daemon->connections, NULL, 0, 10);
}

static void serve(struct daemon *daemon, int signal_fd)
{
	bool ready = false, aborted = false;
	AUTO_CLOSE int table_fd = displaced_open(daemon);
	struct pollfd fds[] = {
		{signal_fd, POLLIN, 0}, {daemon->event_fd, POLLIN, 0}, {table_fd, POLLPRI, 0}};

	displaced_check(daemon);
	while (daemon->phase != DAEMON_ENDED) {
		connections_poll(daemon->connections, fds, COUNT_OF(fds), runs_check_wait(daemon));
		if (fds[0].revents)
			take_signal(daemon, signal_fd);
		if (fds[2].revents)
			displaced_check(daemon);
		if (fds[1].revents)
			take_event(daemon, &ready, &aborted);
		if (fds[1].revents && daemon->phase == DAEMON_LINGERING) {
			say_farewell(daemon);
			connections_drop_all(daemon->connections);
		}
	}
}

/* Frees everything if nothing is stuck, so that leak checkers can vouch for the rest. */
static bool tear_down(struct daemon *daemon)
{
	if (daemon->flush_threads || daemon->unmount_threads || daemon->trace_threads ||
	    !kernel_side_free(daemon->kernel_side))
		return false;

	FOR_EACH_MOUNT(mount, daemon) {
		/* While the connection lasts, libfuse would unmount whatever is at our path by now.
		 */
		if (attachment_is_connected(mount->place) || !server_free(mount->server))
			return false;
		mount->place->fuse_fd = -1;
		close(mount->place->request_fd);
		fuse_session_unmount(mount->session);
		fuse_session_destroy(mount->session);
		fs_free(mount->fs);
	}
	blocked_free(daemon->blocked);
	free(daemon->mounts);
	monitor_destroy(&daemon->monitor);
	tracer_free(daemon->tracer);
	if (!daemon->config->shortcut)
		backing_engine_destroy(&daemon->engine);
	json_decref(daemon->runs.terms);
	return true;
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

static int start(struct daemon *daemon, struct error *error)
{
	int r = startup_check_options(daemon->config, error);
	if (r == 0)
		r = stores_open(daemon, error);
	if (r < 0)
		return r;

	daemon->guarded = guardian_start(daemon->plan.count, daemon->plan.private);
	daemon->log = daemon->guarded ? log_new(daemon_write_log, daemon) : NULL;
	if (!daemon->log)
		return error_set(error, -errno, "cannot start the daemon: %s", strerror(errno));
	for (int i = 0; i < daemon->plan.count; i++)
		daemon->mounts[i].place = &daemon->guarded->mounts[i];
	return startup_run(daemon, error);
}

static _Noreturn void daemon_main(const struct daemon_plan *plan, int socket)
{
	struct daemon daemon = {
		.plan = *plan, .config = plan->config, .log_fd = -1, .started_ns = clock_now_ns()};
	struct error error;

	leave_launcher(socket, &daemon.plan.meeting_fd);

	/* The launcher has copied all but the system's libraries, which only a mount or / can hold
	 * up. */
	if (!plan->config->shortcut || plan_traces_root(plan))
		resident_make(RESIDENT_ALL);
	daemon.runs = (struct runs){.terms = plan_terms(plan),
				    .expected = plan->for_run ? launch_local_size() : 0};
	daemon.run_id = identity_random();
	daemon.mounts = calloc(plan->count, sizeof(*daemon.mounts));
	daemon.connections =
		connections_new(&(struct connections_hooks){take_command, owner_left, &daemon});
	daemon.event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	int signal_fd = open_signals();
	if (!daemon.mounts || !daemon.connections || daemon.event_fd < 0 || signal_fd < 0) {
		error_set(&error, -errno, "cannot start the daemon: %s", strerror(errno));
		channel_send(&(struct channel){.fd = LAUNCHER_FD}, event_error(error.text));
		_exit(EXIT_FAILURE);
	}
	connections_adopt(daemon.connections, LAUNCHER_FD, plan->launcher);

	if (start(&daemon, &error) < 0) {
		metrics_stop(&daemon);
		if (daemon.log)
			log_flush(daemon.log, FAREWELL_NS);
		connections_broadcast(daemon.connections, event_error(error.text));
		_exit(EXIT_FAILURE);
	}

	blocked_start(&daemon);
	daemon_advance(&daemon, DAEMON_SERVING);
	kernel_side_start(&daemon);
	eventfd_write(daemon.event_fd, 1); /* without a mount, it is ready now */
	serve(&daemon, signal_fd);
	say_farewell(&daemon);

	/* With no mount to see gone, a launcher need not wait for our exit. */
	if (daemon.config->shortcut)
		connections_drop_all(daemon.connections);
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
