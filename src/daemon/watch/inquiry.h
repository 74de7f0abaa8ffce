/* Finds out what a waiting thread is doing, on a thread that can be left behind. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "daemon/watch/sleep.h"
#include "flowfs/record.h"

/* What is forbidden, or was not read in time, stays empty. */
struct facts {
	int32_t rank;
	bool frozen;
	bool awake; /* so its call could not be read */
	enum call_kind kind;
	char syscall[32];
	char path[PATH_MAX];
	uint64_t call_print; /* a hash of the call with its arguments and path */
	uint64_t io_print;   /* and one of the thread's counters of I/O and faults */
};

struct inquiry;

/* Null if there is no thread for it, or if too many are still running at UNTIL_NS. */
struct inquiry *inquiry_start(pid_t pid, pid_t tid, int64_t until_ns);

/* Gives what is known when it ends or at UNTIL_NS, and lets go of it. INQUIRY may be null. */
void inquiry_finish(struct inquiry *inquiry, int64_t until_ns, struct facts *facts);

/* By the freezer of cgroup v1, which from Linux 6.1 on shows only as state D. */
bool inquiry_is_frozen(pid_t tid);
