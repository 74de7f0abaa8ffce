/* Gives daemon/kernel the daemon's mounts and job. */
#pragma once

#include "daemon/life/state.h"

/* After blocked_start(), which finds the job of a mount. */
void kernel_side_start(struct daemon *daemon);

/* These take null. The second is false if a thread is stuck, and nothing was freed. */
void kernel_side_expect_command(struct kernel_side *side);
bool kernel_side_free(struct kernel_side *side);
