/* What a parallel launcher has told a process, through its environment. */
#pragma once

#include <sys/types.h>

#include "flowfs/record.h"

/* Sets rank, world_size, job and step. Reading the environment takes the process's memory lock. */
void launch_describe(pid_t pid, struct record_process *process);

/* How many ranks the launcher of this process starts on this host, or 0 if it does not say. */
unsigned launch_local_size(void);

/* If this process is a rank, trades the core that it was bound to for its launcher's CPUs. */
void launch_unbind(pid_t parent);
