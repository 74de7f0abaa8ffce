/* Command lines of the subcommands that take no mount options. One table parses and explains. */
#pragma once

#include "base/flags.h"

#define ARGUMENTS_OK (-1)

/* Returns ARGUMENTS_OK, or the exit status once it has printed the help or refused the line. */
int arguments_parse(int argc, char **argv, const struct flag *const *tables, int least, int most,
		    struct operands *operands);
