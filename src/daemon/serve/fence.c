#include "daemon/serve/fence.h"

#include "base/clock.h"
#include "base/thread.h"
#include "base/util.h"

#define GIVE_UP_POLL_NS (50 * NS_PER_MS)
#define SHORTEST_TRIAL_NS (20 * NS_PER_MS)
#define EVERY_NODE (~0U)

void claim_add(struct claim *claim, uint64_t node, bool changed)
{
	claim->changed |= (unsigned)changed << claim->count;
	claim->nodes[claim->count++] = node;
}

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
	if (!claim->trial)
		claim->flow = flow;
	claim->hung = hung;
	claim->raised_ns = clock_now_ns();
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

void fence_open(struct fences *fences, struct claim *claim)
{
	pthread_mutex_lock(&fences->lock);
	claim->changed = 0;
	pthread_cond_broadcast(&fences->lowered);
	pthread_mutex_unlock(&fences->lock);
}

/* Whether they share a node, among those of each that its mask selects. */
static bool meet(const struct claim *a, unsigned a_mask, const struct claim *b, unsigned b_mask)
{
	for (unsigned i = 0; a != b && i < a->count; i++)
		for (unsigned j = 0; j < b->count; j++)
			if (a_mask >> i & b_mask >> j & 1 && a->nodes[i] == b->nodes[j])
				return true;
	return false;
}

static bool collide(const struct claim *a, const struct claim *b)
{
	return meet(a, a->changed, b, b->changed);
}

static bool bars(const struct claim *fence, const struct claim *claim)
{
	return (fence->trial && fence->signature == claim->signature) ||
	       (fence->trial == LAST_TRIAL && !fence->of_name) || collide(fence, claim);
}

/* The time that a lookup may take, for the sake of those who may be queued with it. */
static int64_t share_of_queue(const struct fences *fences, const struct claim *claim)
{
	int64_t now_ns = clock_now_ns();
	int64_t share_ns = INT64_MAX;
	const struct claim *fence;

	LIST_FOREACH(fence, &fences->raised, link) {
		/* The caller was not waiting then, so any who were have gone before it. */
		if ((claim->tid && fence->tid == claim->tid) || fence->raised_ns < claim->born_ns)
			break;
		if (fence->hung && fence->of_name && fence->allowed_ns &&
		    meet(fence, EVERY_NODE, claim, EVERY_NODE))
			share_ns = MIN(share_ns,
				       fence->allowed_ns / 2 + (now_ns - fence->raised_ns) / 8);
	}
	return share_ns;
}

static void shorten(const struct fences *fences, const struct claim *claim, struct passage *passage)
{
	int64_t shortest_ns =
		MIN(SHORTEST_TRIAL_NS, fence_trial_ns(passage->allowed_ns, LAST_TRIAL));

	passage->allowed_ns = fence_trial_ns(passage->allowed_ns, passage->trial);
	if (claim->of_name)
		passage->allowed_ns = MIN(passage->allowed_ns, share_of_queue(fences, claim));
	passage->refused |= passage->allowed_ns < shortest_ns;
}

struct passage fence_judge(struct fences *fences, struct claim *claim, int64_t deadline_ns)
{
	struct passage passage = {.allowed_ns = deadline_ns};
	struct claim *fence;
	struct claim *bar = NULL;

	claim->allowed_ns = deadline_ns;
	if (claim->count == 0 || fences->count == 0)
		return passage;

	/* The list has the newest first, so it is the oldest that is blamed. */
	pthread_mutex_lock(&fences->lock);
	LIST_FOREACH(fence, &fences->raised, link) {
		if (!meet(fence, EVERY_NODE, claim, EVERY_NODE))
			continue;
		if (fence->hung || !passage.trial)
			passage.behind = fence->flow;
		if (fence->hung)
			passage.trial = MAX(passage.trial, fence->of_name ? 1 : fence->trial + 1);
		if (fence->hung && bars(fence, claim))
			bar = fence;
	}
	if (bar) {
		passage =
			(struct passage){bar->flow, LAST_TRIAL, true, !bar->announced, deadline_ns};
		bar->announced = true;
	}
	if (passage.trial && deadline_ns)
		shorten(fences, claim, &passage);
	if (passage.trial) {
		claim->trial = passage.trial;
		claim->flow = passage.behind;
		claim->allowed_ns = passage.allowed_ns;
	}
	pthread_mutex_unlock(&fences->lock);
	return passage;
}

/* A hung one, if there is a choice. */
static struct claim *obstacle(const struct fences *fences, const struct claim *claim)
{
	struct claim *found = NULL;
	struct claim *fence;

	LIST_FOREACH(fence, &fences->raised, link)
		if (collide(fence, claim) && (!found || fence->hung))
			found = fence;
	return found;
}

uint64_t fence_pass(struct fences *fences, const struct claim *claim, bool patient,
		    const atomic_bool *give_up)
{
	if (claim->changed == 0 || fences->count == 0)
		return 0;

	struct claim *fence;
	pthread_mutex_lock(&fences->lock);
	while ((fence = obstacle(fences, claim)) && (patient || !fence->hung) && !*give_up)
		thread_wait_until(&fences->lowered, &fences->lock,
				  clock_now_ns() + GIVE_UP_POLL_NS);

	/* What has kept us for a whole deadline is not healthy, and the next need not try it. */
	if (fence && claim->hung)
		fence->hung = true;
	uint64_t flow = fence ? fence->flow : 0;
	pthread_mutex_unlock(&fences->lock);
	return flow;
}
