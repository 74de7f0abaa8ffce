/* /proc shows no registers of a thread that runs, as one does that spins in MPI. perf does. */
#pragma once

#include "daemon/stack/capture.h"

/* False if that is forbidden, or if the thread does not run in its own code within a moment. */
bool sample_running(pid_t tid, struct registers *registers, struct excerpt *stack);
