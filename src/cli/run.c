/* flowfs run */
#include <sys/prctl.h>

#include "base/text.h"
#include "cli/cli.h"
#include "cli/command.h"
#include "cli/offer.h"
#include "cli/start.h"
#include "cli/summary.h"
#include "library/protocol.h"

/* A process has one daemon for its calls, and that is the innermost run's. */
static void note_outer_run(struct launcher *launcher)
{
	const char *outer = getenv(DIRECTORIES_VARIABLE);

	if (outer &&
	    !text_equals(outer, strcspn(outer, ":"), member_text(launcher->welcome, "span_socket")))
		log_message(
			launcher->log,
			"note: this run is inside another with --shortcut, whose trace will lack the command's calls");
}

/* Returns only if a signal has ended the run, or if it is not to fail open. */
static int fail_to_start(struct launcher *launcher, char **command, char **environment)
{
	prctl(PR_SET_CHILD_SUBREAPER, 0);
	if (launcher->fails_open)
		launcher_become(launcher, command, environment);
	return EXIT_RUN_FAILED;
}

/* The list alone, since setenv() changes no string. Null without memory. */
static char **copy_environment(void)
{
	size_t count = 0;

	while (environ[count])
		count++;

	char **copy = calloc(count + 1, sizeof(*copy));
	return copy ? memcpy(copy, environ, count * sizeof(*copy)) : NULL;
}

static int run_command(const struct daemon_plan *plan, char **command)
{
	CLEANUP(launcher_close) struct launcher launcher;

	if (!start_mount(&launcher, plan, command[0]))
		return fail_to_start(&launcher, command, environ);

	AUTO_FREE char **original = copy_environment();
	note_outer_run(&launcher);
	if (plan->config->timeouts.library_ns && !plan->config->libraries)
		log_message(launcher.log,
			    "note: --timeout library=T has no effect without --libraries");
	offer_library(&launcher, plan);
	int status = command_run(&launcher, command, plan->config);
	if (*launcher.failure.text) {
		launcher_finish(&launcher, STATUS_UNKNOWN);
		return fail_to_start(&launcher, command, original ?: environ);
	}

	/* Without a mount, the daemon's death has cost the command nothing. */
	if (!launcher_finish(&launcher, status))
		return launcher.fails_open && plan->config->shortcut ? status : EXIT_RUN_FAILED;
	if (launcher.prints_summary)
		summary_print(&launcher, plan->config);

	bool lost = launcher_tell_lost_writes(&launcher);
	return exit_status_of_run(status, launcher_total(&launcher, "failed") > 0, lost);
}

static int check_operands(const struct config *config, const struct operands *operands,
			  struct error *error)
{
	if (operands->count == 0 || !operands->rest || !operands->rest[0])
		return error_set(
			error, -EINVAL,
			"run needs a directory and a command: flowfs run [OPTIONS] DIR... -- COMMAND...");
	if (operands->count > 1 && config->mountpoint)
		return error_set(error, -EINVAL, "--mountpoint takes one directory, not %d",
				 operands->count);
	return 0;
}

static int refuse(const struct config *config, char **command, const struct error *error)
{
	if (!config->fail_open || !command || !command[0])
		return cli_fail(EXIT_RUN_FAILED, "%s", error->text);

	CLEANUP(launcher_close) struct launcher launcher;
	launcher_open(&launcher, true);
	launcher_explain(&launcher, "%s", error->text);
	return fail_to_start(&launcher, command, environ);
}

int cli_run(int argc, char **argv)
{
	CLEANUP(config_free) struct config config;
	struct operands operands;
	struct error error;

	if (config_load(&config, CONFIG_FOR_RUN, argc, argv, &operands, &error) < 0)
		return refuse(&config, operands.rest, &error);
	if (operands.help) {
		cli_print_usage("run");
		config_print_help(stdout, CONFIG_FOR_RUN);
		return EXIT_SUCCESS;
	}
	if (check_operands(&config, &operands, &error) < 0)
		return refuse(&config, operands.rest, &error);

	struct daemon_plan plan = {
		.config = &config,
		.count = operands.count,
		.launcher = ROLE_OWNER,
		.for_run = true,
		.command = operands.rest,
	};
	for (int i = 0; i < operands.count; i++) {
		plan.directories[i] = operands.words[i];
		plan.mountpoints[i] = config.mountpoint ? config.mountpoint : operands.words[i];
	}
	return run_command(&plan, operands.rest);
}
