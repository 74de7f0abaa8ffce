/* The waits that "blocked" records tell of. Each has a record at --slow and one at the deadline. */
#pragma once

#include "base/intern.h"
#include "reader/entry.h"

struct blocked_waits {
	struct intern waits; /* of json_t *: the last record of each */
	uint64_t unlisted;
};

void blocked_waits_init(struct blocked_waits *waits);
void blocked_waits_free(struct blocked_waits *waits);
int blocked_waits_add(struct blocked_waits *waits, const struct entry *entry);

/* The two must have seen different mounts. */
int blocked_waits_merge(struct blocked_waits *into, const struct blocked_waits *from);

/* Sets "blocked", with those that missed their deadline first, and "blocked_count". */
void blocked_waits_report(const struct blocked_waits *waits, json_t *report);
