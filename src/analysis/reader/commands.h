/* Which records are of the commands that a filter names. Only process records tell. */
#pragma once

#include "analysis/reader/traces.h"

/* Starts zeroed. */
struct commands {
	struct naming *namings; /* by mount, pid and time */
	size_t count;
	size_t room;
};

void commands_free(struct commands *commands);

/* Prepares FILTER for a reading of TRACES, if it names commands. It is an error if none ran. */
int commands_find(struct filter *filter, struct traces *traces, struct error *error);

bool commands_include(const struct commands *commands, const struct entry *entry);
