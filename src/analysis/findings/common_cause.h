/* What several culprits have in common and their peers lack: a directory, or a span's value. */
#pragma once

#include "analysis/findings/culprits.h"

/* Two or more CULPRITS of one kind. A finding takes the place of those that it sets to null. */
struct convicts {
	struct peers *peers;
	const struct culprit **culprits;
	size_t count;
	struct blame *blame;
};

void name_slow_directories(const struct convicts *convicts);

/* IS_GUILTY has a member for each of the peers' processes. */
void name_slow_values(const struct convicts *convicts, const bool *is_guilty);

/* Whether a finding names a directory above PATH. */
bool lies_in_slow_directory(const json_t *findings, const char *path);
