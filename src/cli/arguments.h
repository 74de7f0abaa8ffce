/* Command lines of the subcommands that take no mount options. One table parses and explains. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Exactly one of SET, VALUE and TAKE is given. A table ends with a null name. */
struct flag {
	const char *name;
	const char *placeholder; /* null for a switch */
	const char *help;
	bool *set;
	const char **value;
	int (*take)(void *context, const char *name, const char *value, struct error *error);
	void *context;
};

struct operands {
	char **words;
	int count;
};

#define ARGUMENTS_OK (-1)

/*
 * Takes flags from TABLES, a list that ends with null, wherever they stand before "--". Returns
 * ARGUMENTS_OK, or the exit status once it has printed the help or refused the command line.
 */
int arguments_parse(int argc, char **argv, const struct flag *const *tables, int least, int most,
		    struct operands *operands);
