/* flowfs mount */
#include "cli/cli.h"
#include "cli/start.h"

static int stay_in_front(struct launcher *launcher)
{
	while (!launcher->signals.endings && launcher->state == LAUNCHER_MOUNTED)
		launcher_wait(launcher, INT64_MAX);
	if (!launcher_finish(launcher, STATUS_UNKNOWN))
		return EXIT_FAILURE;

	bool lost = launcher_tell_lost_writes(launcher);
	if (launcher->aborting)
		return EXIT_TIMED_OUT;
	return lost ? EXIT_FAILURE : EXIT_SUCCESS;
}

int cli_mount(int argc, char **argv)
{
	CLEANUP(config_free) struct config config;
	struct operands operands;
	struct error error;

	if (config_load(&config, CONFIG_FOR_MOUNT, argc, argv, &operands, &error) < 0)
		return cli_fail(EXIT_USAGE, "%s", error.text);
	if (operands.help) {
		cli_print_usage("mount");
		config_print_help(stdout, CONFIG_FOR_MOUNT);
		return EXIT_SUCCESS;
	}
	if (operands.count == 0)
		return cli_fail(EXIT_USAGE,
				"mount needs a directory: flowfs mount [OPTIONS] DIR [MOUNTPOINT]");

	struct daemon_plan plan = {
		.config = &config,
		.count = 1,
		.directories[0] = operands.words[0],
		.mountpoints[0] = operands.count == 1 && config.mountpoint
					  ? config.mountpoint
					  : operands.words[operands.count - 1],
		.launcher = config.foreground ? ROLE_OWNER : ROLE_WATCHER,
	};
	CLEANUP(launcher_close) struct launcher launcher;
	if (!start_mount(&launcher, &plan, NULL))
		return EXIT_FAILURE;
	return config.foreground ? stay_in_front(&launcher) : EXIT_SUCCESS;
}
