/*
 * Writes to a shared file that waited for one another in the kernel. That wait is over before a
 * request arrives, so it shows only in the timing: a thread's write starts just as another's, which
 * had the file to itself, ends.
 */
#pragma once

#include <limits.h>

#include "analysis/sums/overhead.h"

struct queueing {
	struct shared_write *held; /* to be put in order of time */
	size_t count;

	uint64_t writes; /* that waited */
	uint64_t not_extending;
	double waited_ns;
	double writing_ns; /* in all writes to the files where some did */
	double worst_ns;
	char worst_path[PATH_MAX];
};

/* PATH stands for the file, and must last until queueing_finish(). */
int queueing_add(struct queueing *queueing, const struct entry *entry, const char *path,
		 int64_t start_ns, const struct mount_traits *mount);

/* Returns the time waited, or 0 if that is so little that it may be chance. */
double queueing_finish(struct queueing *queueing);

/* Finishes FROM, and adds its sums. */
void queueing_merge(struct queueing *into, struct queueing *from);
void queueing_free(struct queueing *queueing);
