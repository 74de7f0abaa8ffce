/* The subcommands. Each gets its own name as ARGV[0], and returns the exit status. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"
#include "base/exit.h"
#include "base/util.h"

/* How long a command that is done waits for the daemon to go, or for its last messages. */
#define EXIT_PATIENCE_NS (400 * NS_PER_MS)

/* Takes "3 writes". */
#define LOST_WRITES_FORMAT                                                                         \
	"%s of mapped or cached data could not be stored: the log names the files"

#define EXIT_USAGE 2

#define SUBCOMMAND(name, arguments, summary) int cli_##name(int argc, char **argv);
#include "cli/subcommands.def"
#undef SUBCOMMAND

/* Prints "flowfs: " and one harmless line on standard error, and returns STATUS. */
int cli_fail(int status, const char *format, ...) PRINTF_LIKE(2, 3);

/* Prints the subcommand's usage line and summary on standard output. */
void cli_print_usage(const char *name);

/* What follows the subcommand's name in its usage line. */
const char *cli_synopsis(const char *name);
