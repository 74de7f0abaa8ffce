#include "serve/fence.h"

#include "base/clock.h"
#include "base/thread.h"

#define GIVE_UP_POLL_NS (50 * NS_PER_MS)

void fences_init(struct fences *fences)
{
	*fences = (struct fences){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.lowered = PTHREAD_COND_INITIALIZER,
	};
}

void fence_raise(struct fences *fences, struct claim *claim, uint64_t flow, bool hung)
{
	pthread_mutex_lock(&fences->lock);
	claim->flow = flow;
	claim->hung = hung;
	LIST_INSERT_HEAD(&fences->raised, claim, link);
	fences->count++;
	pthread_mutex_unlock(&fences->lock);
}

void fence_lower(struct fences *fences, struct claim *claim)
{
	pthread_mutex_lock(&fences->lock);
	LIST_REMOVE(claim, link);
	fences->count--;
	pthread_cond_broadcast(&fences->lowered);
	pthread_mutex_unlock(&fences->lock);
}

static bool overlap(const struct claim *a, const struct claim *b)
{
	for (unsigned i = 0; i < a->count; i++)
		for (unsigned j = 0; j < b->count; j++)
			if (a->nodes[i] == b->nodes[j])
				return true;
	return false;
}

/* A hung one, if there is a choice. */
static const struct claim *obstacle(const struct fences *fences, const struct claim *claim)
{
	const struct claim *found = NULL;
	const struct claim *fence;

	LIST_FOREACH(fence, &fences->raised, link)
		if (fence != claim && overlap(fence, claim) && (!found || fence->hung))
			found = fence;
	return found;
}

uint64_t fence_pass(struct fences *fences, const struct claim *claim, bool patient,
		    const atomic_bool *give_up)
{
	if (claim->count == 0 || fences->count == 0)
		return 0;

	const struct claim *fence;
	pthread_mutex_lock(&fences->lock);
	while ((fence = obstacle(fences, claim)) && (patient || !fence->hung) && !*give_up)
		thread_wait_until(&fences->lowered, &fences->lock,
				  clock_now_ns() + GIVE_UP_POLL_NS);
	uint64_t flow = fence ? fence->flow : 0;
	pthread_mutex_unlock(&fences->lock);
	return flow;
}
