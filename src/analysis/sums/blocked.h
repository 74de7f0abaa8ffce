/* The waits that "blocked" records tell of. Each has a record at --slow and one at the deadline. */
#pragma once

#include "analysis/reader/entry.h"
#include "base/intern.h"

struct blocked_wait {
	json_t *record; /* its last */
	uint64_t mount;
	int64_t seen_us;    /* the thread still waited then */
	int64_t resumed_us; /* its next request, or 0 */
};

struct blocked_waits {
	struct intern waits;
	struct intern threads; /* of the latest wait of each; not merged */
	uint64_t unlisted;
};

void blocked_waits_init(struct blocked_waits *waits);
void blocked_waits_free(struct blocked_waits *waits);
int blocked_waits_add(struct blocked_waits *waits, const struct entry *entry);

/* Takes an op record, which shows that its thread has gone on. */
void blocked_waits_resume(struct blocked_waits *waits, const struct entry *entry);

/* The two must have seen different mounts. */
int blocked_waits_merge(struct blocked_waits *into, const struct blocked_waits *from);

/* Sets "blocked", with those that missed their deadline first, and "blocked_count". */
void blocked_waits_report(const struct blocked_waits *waits, json_t *report);
