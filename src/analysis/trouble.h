/* What went wrong: timeouts, requests that never finished, blocked threads and errors. */
#pragma once

#include "analysis/blocked.h"

#define RECENT_ANSWERS 4096

struct trouble {
	struct intern watched; /* requests with a slow, timeout or late record */
	struct intern errors;
	struct blocked_waits blocked;
	uint64_t timeout_count;
	uint64_t span_timeout_count; /* of those */
	unsigned categories;         /* of the current trace */

	/* An op record can come a few lines before the slow or timeout record of its request. */
	struct answer {
		uint64_t key[2];
		int64_t ret;
		int64_t dur_ns;
	} recent[RECENT_ANSWERS];
};

void trouble_init(struct trouble *trouble);
void trouble_free(struct trouble *trouble);

/* Takes records of every type. */
int trouble_add(struct trouble *trouble, const struct entry *entry);

/* The two must have seen different mounts. */
int trouble_merge(struct trouble *into, const struct trouble *from);

/* Sets "timeouts", "unfinished", "errors" and "blocked", and the counts that go with them. */
void trouble_report(const struct trouble *trouble, json_t *report);
