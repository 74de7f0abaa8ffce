/* What the commands that read traces share: the filter flags, opening, and warnings. */
#pragma once

#include "analysis/reader/traces.h"
#include "base/intern.h"
#include "cli/arguments.h"

struct reading {
	struct operands operands;
	struct filter *filter;
	struct traces *traces;
	struct intern clocks; /* what --clock-offset said, by host */
};

#define AUTO_READING CLEANUP(reading_free)

/* As arguments_parse(), with the filter flags after OWN. READING must start zeroed. */
int reading_parse(struct reading *reading, int argc, char **argv, const struct flag *own, int least,
		  int most);

/* For a command that takes no filters, and so does without reading_parse(). */
struct flag reading_clock_flag(struct reading *reading);

/*
 * Opens COUNT of the operands from FIRST on, in place of any that are open. With the last operand
 * it fails if a clock offset has found its host in none of them.
 */
int reading_open(struct reading *reading, int first, int count, struct error *error);

/* Prints the reader's warnings on standard error. */
void reading_warn(const struct reading *reading);
void reading_print_warnings(const json_t *warnings);
void reading_free(struct reading *reading);
