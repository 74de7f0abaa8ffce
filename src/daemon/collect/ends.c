/*
 * A thread or a process that was given another's span goes on naming it after its end. So each
 * thread tells when such spans have ended, and what comes later goes to the span around.
 */
#include "base/clock.h"
#include "daemon/collect/state.h"

#define SETS 8192
#define WAYS 8

int span_ends_init(struct span_ends *ends)
{
	*ends = (struct span_ends){.lock = PTHREAD_MUTEX_INITIALIZER,
				   .slots = calloc((size_t)SETS * WAYS, sizeof(*ends->slots))};
	return ends->slots ? 0 : -ENOMEM;
}

static struct span_end *set_of(struct span_ends *ends, uint64_t flow)
{
	return &ends->slots[hash_mix(0, flow) % SETS * WAYS];
}

/* Each set has its most recently used first. */
static void put_first(struct span_end *set, unsigned way, struct span_end end)
{
	memmove(set + 1, set, way * sizeof(*set));
	*set = end;
}

static const struct span_end *find(struct span_ends *ends, uint64_t flow)
{
	struct span_end *set = set_of(ends, flow);

	for (unsigned way = 0; way < WAYS; way++) {
		if (set[way].flow != flow)
			continue;
		put_first(set, way, set[way]);
		return set;
	}
	return NULL;
}

bool span_ends_has(struct span_ends *ends, uint64_t flow)
{
	if (!ends->any)
		return false;
	pthread_mutex_lock(&ends->lock);
	bool has = find(ends, flow);
	pthread_mutex_unlock(&ends->lock);
	return has;
}

void span_ends_take(struct span_thread *thread)
{
	struct span_ends *ends = &thread->spans->ends;
	struct span_end end;

	if (!span_reader_has_ends(&thread->reader))
		return;
	pthread_mutex_lock(&ends->lock);
	ends->any = true;
	for (int i = 0; i < SPAN_ENDS && span_reader_take_end(&thread->reader, &end); i++)
		put_first(set_of(ends, end.flow), WAYS - 1, end);
	pthread_mutex_unlock(&ends->lock);
}

static void take_all(struct spans *spans)
{
	int64_t now_ns = clock_now_ns();
	struct span_thread *thread;

	pthread_rwlock_rdlock(&spans->lock);
	LIST_FOREACH(thread, &spans->threads, link)
		span_ends_take(thread);
	pthread_rwlock_unlock(&spans->lock);
	spans->ends.taken_ns = now_ns;
}

static bool is_own(const struct span_thread *thread, uint64_t flow)
{
	return thread && (flow - thread->flows[0] < SPAN_FLOW_BLOCK ||
			  flow - thread->flows[1] < SPAN_FLOW_BLOCK);
}

uint64_t span_ends_resolve(struct spans *spans, const struct span_thread *thread, uint64_t flow,
			   int64_t time_ns)
{
	struct span_ends *ends = &spans->ends;

	/* The limit is for a program that has made its spans enclose one another. */
	for (int steps = 0; flow && steps < SPAN_DEPTH; steps++) {
		if (time_ns >= ends->taken_ns && !is_own(thread, flow))
			take_all(spans);
		if (!ends->any)
			break;

		pthread_mutex_lock(&ends->lock);
		const struct span_end *end = find(ends, flow);
		bool is_over = end && end->end_ns < time_ns;
		flow = is_over ? end->outer : flow;
		pthread_mutex_unlock(&ends->lock);
		if (!is_over)
			break;
	}
	return flow;
}
