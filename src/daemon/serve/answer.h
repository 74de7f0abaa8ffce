/* The race at a deadline: the worker's lock settles whether it or the watchdog answers. */
#pragma once

#include "daemon/serve/invalidate.h"
#include "daemon/serve/request.h"

/* From here on the watchdog may answer in the worker's place. */
void answer_publish(struct request *rq);

/* The worker's side: answers and records, or undoes what the kernel will never hear of. */
void answer_conclude(struct request *rq, const struct request_steps *steps,
		     const struct record_result *result);

/* The watchdog's side, under the worker's lock. It starts STALE once it has let go. */
void answer_abandon(struct worker *worker, int error, struct trace_feed *feed,
		    struct invalidation **stale);
