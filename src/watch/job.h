/* The job's processes and threads, and which of them stand still. Reads nothing that can wait. */
#pragma once

#include <sys/queue.h>

#include "base/hash.h"
#include "watch/inquiry.h"

/* A thread that may be waiting for a filesystem. */
struct suspect {
	struct job_thread *thread;
	pid_t pid;
	pid_t tid;
	char comm[16];
	struct sleep sleep;
	bool stirred;     /* it woke since its facts were found, perhaps only to wait again */
	uint64_t wakes;   /* how often it did, leaving out those that came after a long pause */
	int64_t awake_ns; /* when it was first seen running, if it has not been seen asleep since */
	int64_t start_ns;
	int64_t since_ns; /* the same, but later by the time in which nobody looked */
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
	bool told_slow;
	bool told_deadline;
	bool missed;
};

struct job {
	struct hash_table index;
	LIST_HEAD(, job_process) processes;
	LIST_HEAD(, suspect) suspects;
	unsigned looks;
	bool lists_children; /* the kernel does */

	/* If set, it raises no suspects, and tells this of the threads of each process that has
	 * run. */
	void (*found)(void *context, pid_t pid, pid_t tid);
	void *context;
};

int job_init(struct job *job);
void job_destroy(struct job *job);

/* Makes a process a member until it ends. */
void job_add(struct job *job, pid_t pid);

/* Looks at those added, and at the descendants of ROOTS. Tells ENDED, if any, of added ones that
 * have. */
void job_look(struct job *job, const pid_t *roots, size_t count, void (*ended)(void *, pid_t),
	      void *context);

/* Looks at one thread again, and frees SUSPECT if it has gone on. */
void job_recheck(struct job *job, struct suspect *suspect);

/* Takes a time in which nobody looked off the age of every wait. */
void job_discount(struct job *job, int64_t unseen_ns);

/* Both free SUSPECT. The first is for good, until the thread has run; the second is for now. */
void job_acquit(struct suspect *suspect);
void job_start_over(struct suspect *suspect);
