#include "base/launch.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "base/proc.h"
#include "base/util.h"

/* Slurm's come last, because the ranks of an mpirun inside a Slurm job all inherit them. */
static const char *const rank_variables[] = {
	"OMPI_COMM_WORLD_RANK", "PMIX_RANK",    "PMI_RANK", "PALS_RANKID",
	"FLUX_TASK_RANK",       "SLURM_PROCID", NULL,
};

static const char *const size_variables[] = {
	"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "FLUX_JOB_SIZE", "SLURM_STEP_NUM_TASKS", NULL,
};

static const char *const job_variables[] = {
	"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "PMIX_NAMESPACE", NULL,
};

static const char *const step_variables[] = {"SLURM_STEP_ID", NULL};

static const char *first_value(const char *environment, size_t size, const char *const *names)
{
	for (; *names; names++) {
		size_t length = strlen(*names);

		for (const char *at = environment; at < environment + size; at += strlen(at) + 1)
			if (strncmp(at, *names, length) == 0 && at[length] == '=' && at[length + 1])
				return at + length + 1;
	}
	return "";
}

static int32_t parse_count(const char *text, int32_t otherwise)
{
	if (!text || !*text)
		return otherwise;

	char *end;
	long number = strtol(text, &end, 10);
	return !*end && number >= 0 && number <= INT32_MAX ? (int32_t)number : otherwise;
}

void launch_describe(pid_t pid, struct record_process *process)
{
	AUTO_FREE char *environment = NULL;
	ssize_t size = proc_read(pid, "environ", &environment);
	if (size < 0)
		return;

	process->rank = parse_count(first_value(environment, size, rank_variables), NO_RANK);
	if (process->rank != NO_RANK)
		process->world_size =
			parse_count(first_value(environment, size, size_variables), 0);
	snprintf(process->job, sizeof(process->job), "%s",
		 first_value(environment, size, job_variables));
	snprintf(process->step, sizeof(process->step), "%s",
		 first_value(environment, size, step_variables));
}

/* "4(x2),3" is four tasks on each of the first two nodes, and three on the next. */
static unsigned slurm_local_size(void)
{
	char *at = getenv("SLURM_STEP_TASKS_PER_NODE");
	long node = parse_count(getenv("SLURM_NODEID"), 0);

	while (at) {
		long tasks = strtol(at, &at, 10);

		node -= strncmp(at, "(x", 2) == 0 ? strtol(at + 2, NULL, 10) : 1;
		if (node < 0)
			return (unsigned)MAX(tasks, 0);
		at = strchr(at, ',');
		at += at != NULL;
	}
	return 0;
}

unsigned launch_local_size(void)
{
	static const char *const names[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
					    "PALS_LOCAL_SIZE"};

	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (getenv(names[i]))
			return (unsigned)parse_count(getenv(names[i]), 0);
	return slurm_local_size();
}

static struct record_process describe(pid_t pid)
{
	struct record_process process = {.rank = NO_RANK};

	launch_describe(pid, &process);
	return process;
}

static pid_t parent_of(pid_t pid)
{
	AUTO_FREE char *status = NULL;

	return proc_read(pid, "status", &status) < 0
		       ? 0
		       : (pid_t)strtol(proc_field(status, "PPid"), NULL, 10);
}

/* The launcher is the nearest ancestor that is not this rank. The job's cpuset still applies. */
void launch_unbind(pid_t parent)
{
	struct record_process self = describe(getpid());
	cpu_set_t ours;
	cpu_set_t launchers;

	if (self.rank == NO_RANK)
		return;
	for (; parent > 1; parent = parent_of(parent)) {
		struct record_process ancestor = describe(parent);

		if (ancestor.rank != self.rank || ancestor.world_size != self.world_size)
			break;
	}
	if (parent <= 1 || sched_getaffinity(0, sizeof(ours), &ours) < 0 ||
	    sched_getaffinity(parent, sizeof(launchers), &launchers) < 0)
		return;
	CPU_OR(&ours, &ours, &launchers);
	sched_setaffinity(0, sizeof(ours), &ours);
}
