/* What a parallel launcher has told a process, through its environment. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "flowfs/record.h"

struct launch_stamp {
	uint64_t program; /* changes with exec and pid reuse; 0 if the process is gone */
	uint64_t born;
	pid_t parent;
	bool is_fork; /* it has not called exec yet */
	bool is_launcher;
};

/* Waits while the process is in execve(). */
struct launch_stamp launch_read_stamp(pid_t pid);

/*
 * Sets rank, world_size, job and step of PROCESS, whose pid is set and of which TID is a thread.
 * What its environment no longer says comes from an earlier look, or from its ancestors.
 * Reading an environment takes that process's address space.
 */
void launch_describe(pid_t tid, struct record_process *process);

/* The same from VARIABLES of its environment, each with a terminator, for one that may have gone.
 */
void launch_describe_variables(const char *variables, size_t size, pid_t parent,
			       struct record_process *process);

/*
 * A daemon in a user namespace may not read the environment of a run, which stays outside. So a run
 * that joins it sends an introduction, from which its descendants can take their rank.
 */
json_t *launch_introduction(void);
void launch_meet(const json_t *introduction);

/* How many ranks the launcher of this process starts on this host, or 0 if it does not say. */
unsigned launch_local_size(void);

/* The process that started this one's rank; 0 if that is out of sight, or -1 without a rank. */
pid_t launch_starter(void);

/*
 * For the child of a run that will be its daemon. Meets the run and, if that is a rank, trades the
 * core that it was bound to for its launcher's CPUs. PARENT is the run's.
 */
void launch_unbind(pid_t parent);
