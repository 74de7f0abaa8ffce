/* Which threads of the job stand still. Reads nothing that can wait. */
#pragma once

#include "daemon/stack/stacks.h"
#include "daemon/watch/inquiry.h"
#include "daemon/watch/job.h"
#include "daemon/watch/timer.h"

/* A thread that may be waiting for a filesystem. */
struct suspect {
	struct watched *thread;
	pid_t pid;
	pid_t tid;
	char comm[16];
	struct sleep sleep;
	bool stirred;     /* it woke since its facts were found, perhaps only to wait again */
	uint64_t wakes;   /* how often it did, leaving out those that came after a long pause */
	int64_t awake_ns; /* when it was first seen running, if it has not been seen asleep since */
	int64_t start_ns;
	struct timer timer;
	LIST_ENTRY(suspect) link;

	/* The rest is for whoever judges it, and starts as zeros. */
	struct inquiry *inquiry;
	bool asked;
	bool known;
	bool confirmed; /* its facts are known, and it is not just waking to make progress */
	struct facts facts;
	uint64_t blocked_by;
	bool behind_its_file;
	bool excused;       /* it is behind a request whose own deadline counts */
	int64_t excused_ns; /* until when it may have been */
	bool missed;
	struct stack_order stack;
};

struct suspects {
	struct job job;
	int64_t deadline_ns;
	LIST_HEAD(, suspect) list;
};

#define EACH_SUSPECT(suspects, suspect)                                                            \
	for (struct suspect * (suspect) = LIST_FIRST(&(suspects)->list), *next_;                   \
	     (suspect) && (next_ = LIST_NEXT(suspect, link), true); (suspect) = next_)

int suspects_init(struct suspects *suspects, int64_t deadline_ns);
void suspects_destroy(struct suspects *suspects);

/* As job_look(), and it forgets the threads that have gone. */
void suspects_look(struct suspects *suspects, const pid_t *roots, size_t count);

/* Looks at one thread again, and frees SUSPECT if it has gone on. */
void suspects_recheck(struct suspects *suspects, struct suspect *suspect);

/* Takes a time in which nobody looked off the age of every wait. */
void suspects_discount(struct suspects *suspects, int64_t unseen_ns);

/* Both free SUSPECT. The first is for good, until the thread has run; the second is for now. */
void suspect_acquit(struct suspect *suspect);
void suspect_start_over(struct suspect *suspect);
