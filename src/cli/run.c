/* flowfs run */
#include "cli/cli.h"
#include "cli/command.h"
#include "cli/offer.h"
#include "cli/start.h"
#include "cli/summary.h"

static int run_mounted(const struct daemon_plan *plan, char **command)
{
	CLEANUP(launcher_close) struct launcher launcher;

	if (!start_mount(&launcher, plan))
		return EXIT_RUN_FAILED;

	offer_library(&launcher, plan);
	int status = command_run(&launcher, command, plan->config->kill_after_ns);
	if (!launcher_finish(&launcher))
		return EXIT_RUN_FAILED;
	if (launcher.prints_summary)
		summary_print(&launcher);

	bool lost = launcher_tell_lost_writes(&launcher);
	if (launcher_total(&launcher, "failed") > 0)
		return EXIT_TIMED_OUT;
	return lost && status == 0 ? EXIT_RUN_FAILED : status;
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
	};
	for (int i = 0; i < operands.count; i++) {
		plan.directories[i] = operands.words[i];
		plan.mountpoints[i] = config.mountpoint ? config.mountpoint : operands.words[i];
	}
	return run_mounted(&plan, operands.rest);
}
