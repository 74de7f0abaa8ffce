/*
 * A change that was given up on may still land. Until its call returns, a fence keeps newer changes
 * away from the same files, so that it cannot overwrite them.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#define CLAIM_NODES 4 /* a rename: two directories and two files */

/* The nodes that a request changes. */
struct claim {
	uint64_t nodes[CLAIM_NODES];
	unsigned count;

	/* Once it is a fence: */
	uint64_t flow;
	bool hung; /* it missed its deadline, rather than losing its caller */
	LIST_ENTRY(claim) link;
};

struct fences {
	pthread_mutex_t lock; /* taken after a worker's */
	pthread_cond_t lowered;
	LIST_HEAD(, claim) raised;
	atomic_uint count;
};

void fences_init(struct fences *fences);
void fence_raise(struct fences *fences, struct claim *claim, uint64_t flow, bool hung);
void fence_lower(struct fences *fences, struct claim *claim);

/*
 * Returns 0 once no fence overlaps CLAIM, or else the flow of one that does. It waits for a call
 * whose caller was killed, which is probably healthy, and if PATIENT for a hung one too; either
 * wait ends when GIVE_UP is set.
 */
uint64_t fence_pass(struct fences *fences, const struct claim *claim, bool patient,
		    const atomic_bool *give_up);
