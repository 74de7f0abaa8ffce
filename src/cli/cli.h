/* The subcommands. Each gets its own name as ARGV[0], and returns the exit status. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"
#include "base/util.h"

/* How long a command that is done waits for the daemon to go, or for its last messages. */
#define EXIT_PATIENCE_NS (400 * NS_PER_MS)

enum {
	EXIT_USAGE = 2,

	/* As timeout(1) has them. */
	EXIT_TIMED_OUT = 124,
	EXIT_RUN_FAILED = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
};

int cli_check(int argc, char **argv);
int cli_doctor(int argc, char **argv);
int cli_export(int argc, char **argv);
int cli_mount(int argc, char **argv);
int cli_report(int argc, char **argv);
int cli_diff(int argc, char **argv);
int cli_status(int argc, char **argv);
int cli_top(int argc, char **argv);
int cli_inject(int argc, char **argv);
int cli_trace(int argc, char **argv);
int cli_mark(int argc, char **argv);
int cli_run(int argc, char **argv);
int cli_unmount(int argc, char **argv);

/* Prints "flowfs: " and one harmless line on standard error, and returns STATUS. */
int cli_fail(int status, const char *format, ...) PRINTF_LIKE(2, 3);

/* Prints the subcommand's usage line and summary on standard output. */
void cli_print_usage(const char *name);

/* What follows the subcommand's name in its usage line. */
const char *cli_synopsis(const char *name);
