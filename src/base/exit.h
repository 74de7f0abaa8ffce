/* The exit status of `flowfs run`, which its trace has too. */
#pragma once

#include <stdbool.h>

enum {
	STATUS_UNKNOWN = -1,

	/* As timeout(1) has them. */
	EXIT_TIMED_OUT = 124,
	EXIT_RUN_FAILED = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
	EXIT_BY_SIGNAL = 128, /* plus its number */
};

static inline int exit_status_of_run(int of_command, bool timed_out, bool lost_writes)
{
	if (timed_out)
		return EXIT_TIMED_OUT;
	return lost_writes && of_command == 0 ? EXIT_RUN_FAILED : of_command;
}
