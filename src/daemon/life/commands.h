/* What clients can ask of the daemon. These run in the main thread, and so must not wait. */
#pragma once

#include "daemon/life/state.h"

void commands_handle(void *context, uint64_t client, const json_t *message);
