/* The daemon's metrics, and the file of --metrics. */
#pragma once

#include "daemon/life/state.h"

/* As control/metrics_text.h has them. Once the run has ENDED, nothing counts as waiting. */
json_t *metrics_gather(struct daemon *daemon, bool ended);

/* Call it before mounting. It fails for a wrong path, but not for a disk that is hung or full. */
int metrics_start(struct daemon *daemon, struct error *error);

/*
 * Writes the last figures, or removes the file of a daemon that never served. It waits only
 * briefly, and returns false if its thread is stuck.
 */
bool metrics_stop(struct daemon *daemon);
