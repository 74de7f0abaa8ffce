#include "daemon/serve/answer.h"

#include "daemon/serve/connection.h"

void answer_publish(struct request *rq)
{
	pthread_mutex_lock(&rq->worker->lock);
	rq->worker->request = rq;
	pthread_mutex_unlock(&rq->worker->lock);
}

/* The fence goes up first, or the caller's next change could pass. */
void answer_abandon(struct worker *worker, int error, struct trace_feed *feed,
		    struct invalidation **stale)
{
	struct server *server = worker->server;
	struct request *rq = worker->request;
	struct record_result result = {
		.ret = error,
		.dur_ns = MAX(clock_now_ns() - rq->record.start_ns, 0),
		.cpu_ns = -1,
		.blocked_by = error == -ETIMEDOUT ? rq->work.behind : 0,
		.via = worker->backing.via,
	};

	/* The call's own time is not known yet. Nearly all of the wait was spent in it. */
	result.io_ns = result.via == VIA_NONE ? 0 : result.dur_ns;
	if (rq->claim.count > 0)
		fence_raise(&server->fences, &rq->claim, rq->record.flow, error == -ETIMEDOUT);
	rq->abandoned = true;
	worker->transport->fail(worker, error);
	monitor_record(server->setup.monitor, feed, &rq->record, &result);
	tally_add_result(&worker->answered, rq->record.op, &result);

	/* Only if need be: it writes dirty pages back, and a mapping then waits at the fence. */
	if (rq->cache_is_ahead)
		invalidation_add(stale, rq->cached_node);
	worker->busy = false;
}

/* Whether answering is still ours to do. */
static bool settle(struct request *rq, const struct record_result *result)
{
	pthread_mutex_lock(&rq->worker->lock);
	bool ours = !rq->abandoned;
	if (ours) {
		rq->worker->request = NULL;
		tally_add_result(&rq->worker->answered, rq->record.op, result);
	}
	pthread_mutex_unlock(&rq->worker->lock);
	return ours;
}

static void conclude_late(struct request *rq, const struct request_steps *steps,
			  const struct record_result *result)
{
	struct worker *worker = rq->worker;
	struct server *server = worker->server;

	steps->undo(rq, result->ret);
	if (rq->claim.count > 0)
		fence_lower(&server->fences, &rq->claim);
	if (rq->cached_node)
		invalidate_later(server, rq->cached_node);
	trace_late(worker->feed, &rq->record, result);

	pthread_mutex_lock(&worker->lock);
	worker->request = NULL;
	pthread_mutex_unlock(&worker->lock);
}

void answer_conclude(struct request *rq, const struct request_steps *steps,
		     const struct record_result *result)
{
	struct server *server = rq->worker->server;

	if (!settle(rq, result)) {
		conclude_late(rq, steps, result);
		return;
	}
	if (!rq->for_opener)
		callers_seen(server->setup.monitor->callers, rq->caller.tid, rq->cautious,
			     rq->record.start_ns + result->dur_ns);
	steps->answer(rq, result->ret);
	monitor_record(server->setup.monitor, rq->worker->feed, &rq->record, result);
	if (result->blocked_by && rq->cache_is_ahead)
		invalidate_later(server, rq->cached_node);
}
