#include "cli/command.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/proc.h"
#include "base/units.h"
#include "cli/preload.h"
#include "daemon/life/namespace.h"
#include "daemon/stack/ancestor.h"
#include "library/channel/hello.h"

#define ABORT_GRACE_NS (1500 * NS_PER_MS)
#define KILL_GRACE_NS (500 * NS_PER_MS)
#define KILL_STEP_NS (20 * NS_PER_MS)

struct command {
	pid_t pid;
	int status;
	bool stopped;
};

static bool is_covered(const struct launcher *launcher, const char *path)
{
	const json_t *mount;
	char point[PATH_MAX];
	size_t i;

	json_array_foreach(json_object_get(launcher->welcome, "mounts"), i, mount)
		if (path_is_within(path,
				   message_unpack_bytes(mount, "mount", point, sizeof(point))))
			return true;
	return path_is_within(path, launcher->mount);
}

/* The inherited working directory is the one under the mounts, and would bypass them. */
static int enter_mounts(const struct launcher *launcher, struct error *error)
{
	const char *kind = member_text(launcher->welcome, "namespace");
	AUTO_CLOSE int inherited = open("/proc/self/cwd", O_PATH | O_CLOEXEC);
	char cwd[PATH_MAX];

	if (!getcwd(cwd, sizeof(cwd)))
		cwd[0] = '\0';

	int r = *kind ? namespace_enter(launcher->daemon, strcmp(kind, "user") == 0) : 0;
	if (r < 0)
		return error_set(error, r, "cannot enter the private namespace: %s", strerror(-r));

	bool covered = *cwd && is_covered(launcher, cwd);
	if ((covered || *kind) && chdir(cwd) < 0 && (covered || fchdir(inherited) < 0))
		return error_set(error, -errno, "cannot enter %s through the mount: %s", cwd,
				 strerror(errno));
	return 0;
}

static int prepare(const struct launcher *launcher, unsigned libraries, struct error *error)
{
	int r = member_is_true(launcher->welcome, "shortcut") ? 0 : enter_mounts(launcher, error);

	if (r == 0)
		r = preload_install(launcher->welcome, libraries, error);
	if (r == 0 &&
	    setenv(SPAN_SOCKET_VARIABLE, member_text(launcher->welcome, "span_socket"), true) < 0)
		return error_set(error, -ENOMEM, "out of memory");
	return r;
}

/* If flowfs fails it, the reason goes to FAILURE, which the launcher sees too. */
static _Noreturn void become_command(const struct launcher *launcher, char **argv,
				     unsigned libraries, struct error *failure)
{
	signals_restore(&launcher->signals);
	if (prepare(launcher, libraries, failure) < 0)
		_exit(EXIT_RUN_FAILED);
	if (launcher->command_is_unseen && hello_init())
		hello_tell_unseen(UNSEEN_NO_LIBRARY, 0, basename(argv[0]), NULL);
	launcher_exec(argv);
}

/* Returns whether the command has ended. Orphans that we have inherited are reaped on the way. */
static bool reap(struct command *command)
{
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
		if (pid != command->pid)
			continue;
		command->stopped = WIFSTOPPED(status);
		if (WIFEXITED(status) || WIFSIGNALED(status))
			command->status = WIFEXITED(status) ? WEXITSTATUS(status)
							    : EXIT_BY_SIGNAL + WTERMSIG(status);
	}
	return command->status != STATUS_UNKNOWN;
}

/* Returns when the command has ended, or is to be killed. */
static void await_end(struct launcher *launcher, struct command *command, int64_t kill_after_ns)
{
	struct signals *signals = &launcher->signals;
	int64_t until_ns = INT64_MAX;
	bool aborted = false;

	while (!reap(command) && signals->endings < 2 && clock_now_ns() < until_ns) {
		/* A shell gets its prompt back only when we have stopped too. */
		if (command->stopped && signals->stop_asked) {
			signals->stop_asked = false;
			raise(SIGSTOP);
		}
		if (launcher->aborting && !aborted) {
			aborted = true;
			kill(command->pid, SIGTERM);
			until_ns = MIN(until_ns, clock_now_ns() + ABORT_GRACE_NS);
		}
		if (signals->endings && kill_after_ns && until_ns == INT64_MAX)
			until_ns = signals->ending_ns + MIN(kill_after_ns, INT64_MAX / 2);
		launcher_wait(launcher, until_ns);
	}
	if (command->status == STATUS_UNKNOWN && !aborted && signals->endings < 2)
		log_message(
			launcher->log,
			"killing the command, which has not ended %s after the signal (--kill-after)",
			units_duration(kill_after_ns).text);
}

/* An mpirun may ignore SIGTERM, and its ranks are in process groups of their own. */
static void kill_descendants(struct launcher *launcher, struct command *command)
{
	int64_t until_ns = clock_now_ns() + KILL_GRACE_NS;

	while (proc_signal_descendants(getpid(), SIGKILL) > 0 && clock_now_ns() < until_ns)
		launcher_wait(launcher, clock_now_ns() + KILL_STEP_NS);
	if (!reap(command))
		command->status = EXIT_BY_SIGNAL + SIGKILL;
}

int command_run(struct launcher *launcher, char **argv, const struct config *config)
{
	/* So that what the command leaves orphaned can still be found and ended. */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	signals_start_witness(&launcher->signals);

	struct error *failure = mmap(NULL, sizeof(*failure), PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct command command = {failure == MAP_FAILED ? -1 : fork(), STATUS_UNKNOWN, false};
	if (command.pid == 0)
		become_command(launcher, argv, config->libraries, failure);
	if (command.pid < 0) {
		launcher_explain(launcher, "cannot start '%s': %s", argv[0], strerror(errno));
		return EXIT_RUN_FAILED;
	}

	ancestor_offer(launcher->daemon);
	signals_follow(&launcher->signals, command.pid);
	await_end(launcher, &command, config->kill_after_ns);
	signals_unfollow(&launcher->signals);
	if (launcher->signals.endings || launcher->aborting)
		kill_descendants(launcher, &command);
	if (*failure->text)
		launcher_explain(launcher, "%s", failure->text);
	munmap(failure, sizeof(*failure));
	return command.status;
}
