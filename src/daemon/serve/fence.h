/*
 * A call that was given up on leaves a fence around its files until it returns.
 *
 * If it is a change it may still land, so newer changes are kept away. And the kernel may have
 * queued any number of callers behind it, whom it lets through one at a time: a full deadline for
 * each would keep the last waiting for hours. So further requests are on trial: one that hangs
 * too is refused from then on, and halves the time of the next, until all are refused.
 *
 * A hung lookup says little of its directory, whose other names may lie on other servers. But it
 * holds the directory's lock, so a queue may form. Lookups of other names therefore get half the
 * time of the last that hung, plus an eighth of the time since: a queue of hung names drains in
 * about half a deadline, and the directory then recovers by itself.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/types.h>

#define CLAIM_NODES 5           /* a rename: two directories, two files and the next */
#define RENAME_QUEUE UINT64_MAX /* as a node: renames between directories share one kernel lock */
#define LAST_TRIAL 4

/* The nodes that a request is about. */
struct claim {
	uint64_t nodes[CLAIM_NODES];
	unsigned count;
	unsigned changed;   /* a bit for each of them that it may alter */
	uint64_t signature; /* equal for a repeat of the same call */
	bool of_name;       /* a lookup, whose one node is its directory */
	pid_t tid;
	int64_t born_ns; /* when that thread began, or 0 */
	_Atomic int64_t allowed_ns;

	/* Under the fences' lock. */
	unsigned trial; /* 0, or how many hung one after another before it */
	uint64_t flow;  /* to blame: its own, or on trial the first to hang */
	int64_t raised_ns;
	bool hung;      /* it missed a deadline, rather than losing its caller */
	bool announced; /* somebody has been refused for it */
	LIST_ENTRY(claim) link;
};

struct fences {
	pthread_mutex_t lock;
	pthread_cond_t lowered;
	LIST_HEAD(, claim) raised;
	atomic_uint count;
};

/* What the fences say to a request. */
struct passage {
	uint64_t behind; /* the flow of a call that was given up on, on one of its nodes; or 0 */
	unsigned trial;
	bool refused;
	bool first_refusal;
	int64_t allowed_ns; /* its deadline, shortened if it is on trial; 0 for none */
};

void claim_add(struct claim *claim, uint64_t node, bool changed);

void fences_init(struct fences *fences);
void fence_raise(struct fences *fences, struct claim *claim, uint64_t flow, bool hung);
void fence_lower(struct fences *fences, struct claim *claim);

/* The change has landed, so whatever its request still waits for need not keep others away. */
void fence_open(struct fences *fences, struct claim *claim);

/* Never waits. Notes a trial in CLAIM. */
struct passage fence_judge(struct fences *fences, struct claim *claim, int64_t deadline_ns);

/*
 * Returns 0 once no fenced change alters what CLAIM does, or else the flow of one. It waits for a
 * call whose caller was killed, which is probably healthy, and if PATIENT for a hung one too;
 * either wait ends when GIVE_UP is set.
 */
uint64_t fence_pass(struct fences *fences, const struct claim *claim, bool patient,
		    const atomic_bool *give_up);

/* All trials together take under half of a deadline. */
static inline int64_t fence_trial_ns(int64_t deadline_ns, unsigned trial)
{
	return (deadline_ns >> (trial + 1)) + 1;
}
