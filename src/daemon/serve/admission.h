#pragma once

#include "daemon/serve/worker.h"

/* Serves the worker's message in its turn, or leaves it and its ticket to the reserve worker. */
void admission_dispatch(struct worker *worker, size_t length);

/* Fails for a request that is refused. */
int admission_enter(struct request *rq);

/* A wait for a lock takes up no room, only a thread. Fails with -ENOLCK if there is none to spare.
 */
int admission_enter_wait(struct server *server);
void admission_leave_wait(struct server *server);

/* Tells the user, now and then, why requests fail with EAGAIN. */
void admission_warn_no_thread(struct server *server);
