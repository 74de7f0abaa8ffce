/* Threads of the job that wait in the kernel with no request in flight: what is done about them. */
#pragma once

#include "base/proc.h"
#include "daemon/life/state.h"

void blocked_start(struct daemon *daemon);

/* These take null. */
void blocked_stop(struct blocked *blocked);
void blocked_free(struct blocked *blocked);
void blocked_list_job(struct blocked *blocked, struct pids *pids); /* launchers, or else callers */
uint64_t blocked_count(const struct blocked *blocked);
json_t *blocked_to_json(struct blocked *blocked);
