/* flowfs run */
#include "cli/cli.h"
#include "cli/command.h"
#include "cli/summary.h"

static int run_mounted(const struct daemon_plan *plan, char **command)
{
	CLEANUP(launcher_close) struct launcher launcher;

	if (!launcher_start(&launcher, plan))
		return EXIT_RUN_FAILED;

	int status = command_run(&launcher, command);
	if (!launcher_finish(&launcher))
		return EXIT_RUN_FAILED;
	if (launcher.speaker)
		summary_print(&launcher);
	return launcher_total(&launcher, "failed") > 0 ? EXIT_TIMED_OUT : status;
}

int cli_run(int argc, char **argv)
{
	CLEANUP(config_free) struct config config;
	struct config_operands operands;
	struct error error;

	if (config_load(&config, CONFIG_FOR_RUN, argc, argv, &operands, &error) < 0)
		return cli_fail(EXIT_RUN_FAILED, "%s", error.text);
	if (operands.help) {
		cli_print_usage("run");
		config_print_help(stdout, CONFIG_FOR_RUN);
		return EXIT_SUCCESS;
	}
	if (operands.count == 0 || !operands.command || !operands.command[0])
		return cli_fail(
			EXIT_RUN_FAILED,
			"run needs a directory and a command: flowfs run [OPTIONS] DIR -- COMMAND...");

	struct daemon_plan plan = {
		.config = &config,
		.directory = operands.words[0],
		.mountpoint = config.mountpoint ? config.mountpoint : operands.words[0],
		.launcher = ROLE_OWNER,
		.for_run = true,
		.meeting_fd = -1,
	};
	return run_mounted(&plan, operands.command);
}
