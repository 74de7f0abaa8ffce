/* What went wrong: timeouts, requests that never finished, blocked threads and errors. */
#pragma once

#include "analysis/sums/blocked.h"
#include "analysis/sums/habits.h"
#include "analysis/sums/sites.h"
#include "analysis/sums/unseen.h"

#define RECENT_ANSWERS 4096

/* A request or span with a slow, timeout or late record, or a request that took long. */
struct watched {
	uint64_t mount;
	json_t *record; /* its timeout, or else its slow record */
	json_t *answer; /* its op record, if that is long or cut off */
	struct habit_keys habits;
	bool is_span;
	bool timed_out;
	bool given_up; /* it was answered while its call went on */
	bool returned;
	bool cut_off; /* by its thread's death */
	bool op_expected;
	bool injected;
	int64_t ret;
	int64_t dur_ns;
	uint64_t blocked_by;
	uint64_t held_back; /* requests that were refused or cut short because of it */
};

struct trouble {
	struct intern watched;
	struct habits habits;
	struct sites sites;
	struct intern errors;
	struct blocked_waits blocked;
	struct unseen_sum unseen;
	uint64_t timeout_count;
	uint64_t span_timeout_count; /* of those */
	unsigned categories;         /* of the current trace */
	json_t *header;              /* the latest, which is that of HEADED_TRACE */
	uint64_t headed_trace;

	/* An op record can come a few lines before the slow or timeout record of its request. */
	struct answer {
		uint64_t key[2];
		int64_t ret;
		int64_t dur_ns;
		uint64_t blocked_by;
	} recent[RECENT_ANSWERS];
};

/* The name of the error that its call returned, as a new string; or null. */
json_t *watched_error(const struct watched *watched);

void trouble_init(struct trouble *trouble);
void trouble_free(struct trouble *trouble);

/* Takes records of every type. */
int trouble_add(struct trouble *trouble, const struct entry *entry);

/* The two must have seen different mounts. */
int trouble_merge(struct trouble *into, const struct trouble *from);

/* Sets "timeouts", "unfinished", "errors", "blocked" and "unseen", and their counts. */
void trouble_report(const struct trouble *trouble, json_t *report);
