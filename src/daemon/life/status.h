/* What the mount is doing now. Nothing here touches the store or waits for a worker. */
#pragma once

#include "daemon/life/state.h"

/* The keys that a trace's header has too, for which MOUNT is null. */
json_t *status_describe_mount(const struct daemon *daemon, const struct mount *mount);
json_t *status_gather(struct daemon *daemon, const struct mount *mount);
void status_log(struct daemon *daemon);

/* The keys for the header of a trace that is recorded with CONFIG. */
json_t *status_describe_trace(const struct daemon *daemon, const struct config *config);
