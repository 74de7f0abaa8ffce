#pragma once

#include "serve/worker.h"

/* Serves the worker's message, or leaves it and its ticket to the porter. */
void admission_dispatch(struct worker *worker, size_t length);

/* Leave whether entering was allowed or not. */
int admission_enter(struct request *rq);
void admission_leave(struct request *rq);

/* Counts a wait for a lock, or fails with -ENOLCK. */
int admission_enter_wait(struct server *server);
void admission_leave_wait(struct server *server);

/* Tells the user, now and then, why requests fail with EAGAIN. */
void admission_warn_no_thread(struct server *server);
