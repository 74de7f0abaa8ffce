/* Command lines. getopt_long() keeps global state, and takes abbreviations that later break. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Exactly one of SET, VALUE and TAKE is given. A table ends with a null name. */
struct flag {
	const char *name;
	const char
		*placeholder; /* null for a switch, which TAKE gets as "1", or "0" for --no-NAME */
	const char *help;
	bool *set;
	const char **value;
	int (*take)(void *context, const char *name, const char *value, struct error *error);
	void *context;
	char letter;
	bool wary; /* "--NAME --other" is a forgotten value */
};

struct operands {
	char **words;
	int count;
	char **rest; /* what follows "--", if that was asked for */
	bool help;
};

/*
 * Takes flags from TABLES, a list that ends with null, wherever they stand before "--" or a request
 * for help. What follows "--" is more operands, unless KEEPS_REST. Reorders ARGV up to there.
 */
int flags_parse(int argc, char **argv, const struct flag *const *tables, bool keeps_rest,
		struct operands *operands, struct error *error);

/* Underscores in TYPED may stand for hyphens. */
bool flags_name_matches(const char *name, const char *typed, size_t length);
