/* flowfs span */
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/units.h"
#include "cli/arguments.h"
#include "cli/cli.h"
#include "cli/signals.h"
#include "flowfs/span.h"
#include "library/spans/stack.h"

static _Noreturn void become(char **command)
{
	execvp(command[0], command);
	_exit(cli_fail(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run '%s': %s",
		       command[0], strerror(errno)));
}

/* SIGKILL is the one signal that cannot be passed on. */
static pid_t start(const struct signals *signals, char **command)
{
	pid_t parent = getpid();
	pid_t child = fork();

	if (child != 0)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		raise(SIGKILL);
	signals_restore(signals);
	become(command);
}

/* Returns its wait status. */
static int await_end(struct signals *signals, pid_t child)
{
	bool stopped = false;
	int status;

	signals_follow(signals, child);
	for (;;) {
		while (waitpid(child, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
			if (WIFEXITED(status) || WIFSIGNALED(status))
				return status;
			stopped = WIFSTOPPED(status);
		}

		/* A shell gets its prompt back only when we have stopped too. */
		if (stopped && signals->stop_asked) {
			signals->stop_asked = false;
			raise(SIGSTOP);
		}
		poll(&(struct pollfd){signals->fd, POLLIN, 0}, 1, -1);
		signals_take(signals);
	}
}

/* A shell goes on with its script after an interrupt, unless its child died of it. */
static int die_of(int number)
{
	sigset_t only;

	prctl(PR_SET_DUMPABLE, 0);
	signal(number, SIG_DFL);
	sigemptyset(&only);
	sigaddset(&only, number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	raise(number);
	return 128 + number;
}

static int run_in_span(const char *name, int64_t allowed_ns, char **command)
{
	CLEANUP(signals_close) struct signals signals;

	int r = signals_catch(&signals);
	if (r < 0)
		return cli_fail(EXIT_RUN_FAILED, "cannot catch signals: %s", strerror(-r));
	signals_start_witness(&signals);

	flowfs_begin("command", name);
	flowfs_text("program", command[0]);
	if (allowed_ns)
		span_set_deadline(allowed_ns);
	pid_t child = start(&signals, command);
	if (child < 0)
		return cli_fail(EXIT_RUN_FAILED, "cannot start '%s': %s", command[0],
				strerror(errno));

	int status = await_end(&signals, child);
	signals_unfollow(&signals);
	flowfs_int("status", WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
	flowfs_end();
	return WIFEXITED(status) ? WEXITSTATUS(status) : die_of(WTERMSIG(status));
}

int cli_span(int argc, char **argv)
{
	const char *timeout = "0";
	const struct flag flags[] = {
		{"timeout", "T", "the span's deadline, such as 90s or 10m [none]",
		 .value = &timeout},
		{0},
	};
	struct operands operands;
	int64_t allowed_ns;
	int own = 1;

	while (own < argc && strcmp(argv[own], "--") != 0)
		own++;
	int status = arguments_parse(own, argv, (const struct flag *[]){flags, NULL}, 0, argc,
				     &operands);
	if (status != ARGUMENTS_OK)
		return status == EXIT_USAGE ? EXIT_RUN_FAILED : status;
	if (operands.count != 1 || !*operands.words[0] || own + 1 >= argc)
		return cli_fail(EXIT_RUN_FAILED, "span needs a name and a command: flowfs span %s",
				cli_synopsis("span"));
	if (units_parse_duration(timeout, &allowed_ns) < 0)
		return cli_fail(EXIT_RUN_FAILED,
				"--timeout '%s': use a duration such as 500ms, 90s or 10m",
				timeout);

	if (!flowfs_enabled())
		become(argv + own + 1);
	return run_in_span(operands.words[0], allowed_ns, argv + own + 1);
}
