/* flowfs run */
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

static int run_command(const struct daemon_plan *plan, char **command)
{
	CLEANUP(launcher_close) struct launcher launcher;

	if (!start_mount(&launcher, plan, command[0]))
		return EXIT_RUN_FAILED;

	note_outer_run(&launcher);
	if (plan->config->timeouts.library_ns && !plan->config->libraries)
		log_message(launcher.log,
			    "note: --timeout library=T has no effect without --libraries");
	offer_library(&launcher, plan);
	int status = command_run(&launcher, command, plan->config);
	if (!launcher_finish(&launcher, status))
		return EXIT_RUN_FAILED;
	if (launcher.prints_summary)
		summary_print(&launcher, plan->config);

	bool lost = launcher_tell_lost_writes(&launcher);
	return exit_status_of_run(status, launcher_total(&launcher, "failed") > 0, lost);
}

int cli_run(int argc, char **argv)
{
	CLEANUP(config_free) struct config config;
	struct operands operands;
	struct error error;

	if (config_load(&config, CONFIG_FOR_RUN, argc, argv, &operands, &error) < 0)
		return cli_fail(EXIT_RUN_FAILED, "%s", error.text);
	if (operands.help) {
		cli_print_usage("run");
		config_print_help(stdout, CONFIG_FOR_RUN);
		return EXIT_SUCCESS;
	}
	if (operands.count == 0 || !operands.rest || !operands.rest[0])
		return cli_fail(
			EXIT_RUN_FAILED,
			"run needs a directory and a command: flowfs run [OPTIONS] DIR... -- COMMAND...");
	if (operands.count > 1 && config.mountpoint)
		return cli_fail(EXIT_RUN_FAILED, "--mountpoint takes one directory, not %d",
				operands.count);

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
