/* Copies of work that is in flight, for reports that outlive its owner's lock. */
#pragma once

#include "daemon/monitor/monitor.h"

struct snapshot {
	struct record_request record;
	struct record_wait wait;
	bool abandoned;
	bool is_asynchronous;
	bool is_quiet;
	bool may_be_right;
	uint64_t behind; /* the hung flow for which its deadline was cut short */
	pid_t worker_tid;
	char wchan[64];
	char spans[512];             /* the names of those around it, for a message */
	bool awake;                  /* its thread was, at the last look */
	char *strings;               /* what the record points into */
	struct record_value *values; /* likewise */
	struct taken_stack *stack;   /* likewise */
};

struct snapshots {
	struct snapshot *list;
	size_t count;
};

/* Null without memory. */
struct snapshot *snapshots_add(struct snapshots *snapshots, const struct work *work,
			       int64_t now_ns);

/* Puts the oldest first, and finds where each waits. It reads /proc, so hold no lock. */
void snapshots_complete(struct snapshots *snapshots);
void snapshots_free(struct snapshots *snapshots);
