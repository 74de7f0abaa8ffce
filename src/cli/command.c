#include "cli/command.h"

#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/proc.h"
#include "cli/cli.h"

#define TERM_GRACE_NS (1500 * NS_PER_MS)
#define KILL_GRACE_NS (500 * NS_PER_MS)
#define KILL_STEP_NS (20 * NS_PER_MS)
#define STATUS_UNKNOWN (-1)

struct command {
	pid_t pid;
	int status;
};

static _Noreturn void become_command(const struct launcher *launcher, char **argv)
{
	char cwd[PATH_MAX];

	sigaction(SIGCHLD, &launcher->original_sigchld, NULL);
	sigprocmask(SIG_SETMASK, &launcher->original_mask, NULL);

	/* The inherited working directory is the one under the mount, and would bypass it. */
	if (getcwd(cwd, sizeof(cwd)) && path_is_within(cwd, launcher->mount) && chdir(cwd) < 0)
		_exit(cli_fail(EXIT_RUN_FAILED, "cannot enter %s through the mount: %s", cwd,
			       strerror(errno)));

	execvp(argv[0], argv);
	_exit(cli_fail(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run '%s': %s",
		       argv[0], strerror(errno)));
}

/* Returns whether the command has ended. Orphans that we have inherited are reaped on the way. */
static bool reap(struct command *command)
{
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
		if (pid == command->pid)
			command->status =
				WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	return command->status != STATUS_UNKNOWN;
}

/* An mpirun may ignore SIGTERM, and its ranks are in process groups of their own. */
static void end(struct launcher *launcher, struct command *command)
{
	unsigned signals = launcher->signals;

	if (!signals || !launcher->from_terminal)
		kill(command->pid, signals ? launcher->last_signal : SIGTERM);

	int64_t until_ns = clock_now_ns() + TERM_GRACE_NS;
	while (!reap(command) && launcher->signals == signals && clock_now_ns() < until_ns)
		launcher_wait(launcher, until_ns);

	until_ns = clock_now_ns() + KILL_GRACE_NS;
	while (proc_signal_descendants(getpid(), SIGKILL) > 0 && clock_now_ns() < until_ns)
		launcher_wait(launcher, clock_now_ns() + KILL_STEP_NS);
	if (!reap(command))
		command->status = 128 + SIGKILL;
}

int command_run(struct launcher *launcher, char **argv)
{
	/* So that what the command leaves orphaned can still be found and ended. */
	prctl(PR_SET_CHILD_SUBREAPER, 1);

	struct command command = {fork(), STATUS_UNKNOWN};
	if (command.pid == 0)
		become_command(launcher, argv);
	if (command.pid < 0) {
		log_message(launcher->log, "cannot start '%s': %s", argv[0], strerror(errno));
		return EXIT_RUN_FAILED;
	}

	while (!launcher->signals && !launcher->aborting && !reap(&command))
		launcher_wait(launcher, INT64_MAX);
	if (command.status == STATUS_UNKNOWN)
		end(launcher, &command);
	return command.status;
}
