#include "base/launch.h"

#include <envz.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/json.h"
#include "base/proc.h"
#include "base/text.h"
#include "base/util.h"

#define MOST_ANCESTORS 32
#define SIGHTINGS 1024
#define PF_FORKNOEXEC 0x40
#define NO_LAUNCHER (-1)

struct launcher_kind {
	const char *rank;
	const char *size;
	const char *proof; /* a variable without which RANK is somebody else's */
	bool borrows_size; /* it is an interface, whose size the real launcher may give */
};

/*
 * Of nested launchers the innermost counts. This order decides where ancestry does not tell:
 * Slurm is late because the ranks of an mpirun or torchrun inside a Slurm job inherit its
 * variables. library/channel/hello.c has the starts of all these names.
 */
static const struct launcher_kind launchers[] = {
	{"RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", false},
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", NULL, true},
	{"PMIX_RANK", NULL, NULL, true},
	{"PMI_RANK", "PMI_SIZE", NULL, true},
	{"PMI_ID", "PMI_SIZE", NULL, false},
	{"PALS_RANKID", NULL, NULL, true},
	{"FLUX_TASK_RANK", "FLUX_JOB_SIZE", NULL, false},
	{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", NULL, false},
	{"RANK", "WORLD_SIZE", "WORLD_SIZE", false},
};

/* The children of these have ranks of their own, so a child that lost its own takes none. */
static const char *const launcher_names[] = {
	"torchrun", "pt_elastic", "hydra_pmi_proxy", "orted",          "prted",
	"orterun",  "prterun",    "mpirun",          "mpirun.openmpi", "mpiexec",
};

struct rank_place {
	int32_t rank;
	int32_t size;
};

/* What is known of one program that a process ran. */
struct known_rank {
	struct launch_stamp stamp;
	pid_t pid;
	int launcher;
	struct rank_place places[COUNT_OF(launchers)];
	char job[sizeof(((struct record_process *)0)->job)];
	char step[sizeof(((struct record_process *)0)->step)];
};

/* Direct-mapped. It outlasts a process's environment, and spares children the walk upwards. */
static struct known_rank sightings[SIGHTINGS];

/* The latest runs that told of themselves. They cannot be looked at again, so none is displaced. */
static struct known_rank runs[SIGHTINGS];
static size_t runs_met;

static pthread_mutex_t sightings_lock = PTHREAD_MUTEX_INITIALIZER;

static const char *const job_variables[] = {
	"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "PMIX_NAMESPACE", NULL,
};

static const char *const step_variables[] = {"SLURM_STEP_ID", NULL};

static const char *first_value(const char *environment, size_t size, const char *const *names)
{
	for (; *names; names++) {
		const char *value = envz_get(environment, size, *names);

		if (value && *value)
			return value;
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

static int32_t count_in(const char *environment, size_t size, const char *name, int32_t otherwise)
{
	const char *const names[] = {name, NULL};

	return parse_count(first_value(environment, size, names), otherwise);
}

static struct rank_place read_place(const char *environment, size_t size,
				    const struct launcher_kind *launcher)
{
	const char *const proof[] = {launcher->proof, NULL};
	struct rank_place place = {count_in(environment, size, launcher->rank, NO_RANK),
				   count_in(environment, size, launcher->size, 0)};

	if (launcher->proof &&
	    (!*first_value(environment, size, proof) || place.rank >= place.size))
		return (struct rank_place){NO_RANK, 0};
	return place;
}

/* A process that sets its title writes it, and then padding, over its environment. */
static bool is_intact(const char *environment, size_t size)
{
	for (const char *at = environment; at < environment + size; at += strlen(at) + 1)
		if (!strchr(at, '='))
			return false;
	return size > 0;
}

/* Returns whether it names just one launcher. */
static bool parse_environment(const char *text, size_t size, struct known_rank *seen)
{
	int found = 0;

	seen->launcher = NO_LAUNCHER;
	for (int i = 0; i < (int)COUNT_OF(launchers); i++) {
		seen->places[i] = read_place(text, size, &launchers[i]);
		if (seen->places[i].rank != NO_RANK && found++ == 0)
			seen->launcher = i;
	}
	snprintf(seen->job, sizeof(seen->job), "%s", first_value(text, size, job_variables));
	snprintf(seen->step, sizeof(seen->step), "%s", first_value(text, size, step_variables));
	return found == 1;
}

/* Returns whether the environment settles the matter: it is whole, and names one launcher. */
static bool read_environment(pid_t tid, struct known_rank *seen, bool *intact)
{
	AUTO_FREE char *environment = NULL;
	ssize_t got = proc_read(tid, "environ", &environment);
	size_t size = (size_t)MAX(got, 0);
	const char *text = got < 0 ? "" : environment;

	*intact = is_intact(text, size);
	return parse_environment(text, size, seen) && *intact;
}

/* ELDER is the process's parent, or the program that it ran before. */
static void inherit(struct known_rank *seen, bool intact, const struct known_rank *elder)
{
	if ((!seen->job[0] || !intact) && elder->job[0]) {
		memcpy(seen->job, elder->job, sizeof(seen->job));
		memcpy(seen->step, elder->step, sizeof(seen->step));
	}
	for (int i = 0; i < (int)COUNT_OF(launchers); i++) {
		const struct rank_place *ours = &seen->places[i], *theirs = &elder->places[i];

		if (ours->rank != NO_RANK &&
		    (ours->rank != theirs->rank || (intact && ours->size != theirs->size))) {
			seen->launcher = i;
			return;
		}
	}
	if (intact && seen->launcher != NO_LAUNCHER) {
		if (elder->launcher != NO_LAUNCHER && seen->places[elder->launcher].rank != NO_RANK)
			seen->launcher = elder->launcher;
		return;
	}
	memcpy(seen->places, elder->places, sizeof(seen->places));
	seen->launcher =
		elder->stamp.is_launcher && elder->pid != seen->pid ? NO_LAUNCHER : elder->launcher;
}

struct launch_stamp launch_read_stamp(pid_t pid)
{
	struct launch_stamp stamp = {0};
	char line[1024];
	if (proc_read_line(pid, "stat", line, sizeof(line)) < 0)
		return stamp;

	char *name = strchr(line, '(');
	char *at = strrchr(line, ')');
	if (!name || !at)
		return stamp;
	*at = '\0';
	for (size_t i = 0; i < COUNT_OF(launcher_names); i++)
		stamp.is_launcher |= strcmp(name + 1, launcher_names[i]) == 0;

	for (int field = 3; field <= 28 && (at = strchr(at + 1, ' ')); field++) {
		uint64_t value = strtoull(at, NULL, 10);

		if (field == 4)
			stamp.parent = (pid_t)value;
		if (field == 9)
			stamp.is_fork = value & PF_FORKNOEXEC;
		if (field == 22)
			stamp.born = value;
		if (field == 22 || field >= 26)
			stamp.program = hash_mix(stamp.program, value) | 1;
	}
	return stamp;
}

/* The main thread may have ended, so the environment is read through TID. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by MOST_ANCESTORS
static struct known_rank sight(pid_t pid, pid_t tid, int generation)
{
	struct known_rank seen = {.stamp = launch_read_stamp(pid), .pid = pid};
	bool intact;

	pthread_mutex_lock(&sightings_lock);
	struct known_rank elder = sightings[pid % SIGHTINGS];
	for (size_t i = 0; i < MIN(runs_met, SIGHTINGS); i++)
		if (runs[i].pid == pid && runs[i].stamp.born == seen.stamp.born)
			elder = runs[i];
	pthread_mutex_unlock(&sightings_lock);

	bool is_known = elder.pid == pid && elder.stamp.born == seen.stamp.born;
	if (is_known && elder.stamp.program == seen.stamp.program) {
		elder.stamp = seen.stamp;
		return elder;
	}
	if (!read_environment(tid, &seen, &intact)) {
		pid_t parent = seen.stamp.parent;
		bool has_parent = parent > 0 && generation < MOST_ANCESTORS;

		if (!is_known && has_parent)
			elder = sight(parent, parent, generation + 1);
		if (is_known || has_parent)
			inherit(&seen, intact, &elder);
	}
	pthread_mutex_lock(&sightings_lock);
	sightings[pid % SIGHTINGS] = seen;
	pthread_mutex_unlock(&sightings_lock);
	return seen;
}

static int32_t world_size(const struct known_rank *seen)
{
	struct rank_place place = seen->places[seen->launcher];

	for (size_t i = 0; i < COUNT_OF(launchers); i++)
		if (!place.size && launchers[seen->launcher].borrows_size &&
		    (seen->places[i].rank == place.rank || seen->places[i].rank == NO_RANK))
			place.size = seen->places[i].size;
	return place.size;
}

static void put_rank(const struct known_rank *seen, struct record_process *process)
{
	bool has_rank = seen->launcher != NO_LAUNCHER;

	process->rank = has_rank ? seen->places[seen->launcher].rank : NO_RANK;
	process->world_size = has_rank ? world_size(seen) : 0;
	memcpy(process->job, seen->job, sizeof(process->job));
	memcpy(process->step, seen->step, sizeof(process->step));
}

void launch_describe(pid_t tid, struct record_process *process)
{
	struct known_rank seen = sight(process->pid, tid, 0);

	put_rank(&seen, process);
}

void launch_describe_variables(const char *variables, size_t size, pid_t parent,
			       struct record_process *process)
{
	struct known_rank seen = {.pid = process->pid};

	if (!parse_environment(variables, size, &seen) && parent > 0) {
		struct known_rank elder = sight(parent, parent, 1);

		inherit(&seen, true, &elder);
	}
	put_rank(&seen, process);
}

static void keep_run(const struct known_rank *run)
{
	pthread_mutex_lock(&sightings_lock);
	runs[runs_met++ % SIGHTINGS] = *run;
	pthread_mutex_unlock(&sightings_lock);
}

json_t *launch_introduction(void)
{
	struct known_rank self = sight(getpid(), getpid(), 0);
	json_t *places = json_array();

	for (size_t i = 0; i < COUNT_OF(launchers); i++)
		json_array_append_new(places, json_pack("{s:i,s:i}", "rank", self.places[i].rank,
							"size", self.places[i].size));
	return json_pack("{s:i,s:I,s:i,s:o,s:o,s:o}", "pid", self.pid, "born",
			 (json_int_t)self.stamp.born, "launcher", self.launcher, "places", places,
			 "job", printable_json(self.job), "step", printable_json(self.step));
}

void launch_meet(const json_t *introduction)
{
	const json_t *places = json_object_get(introduction, "places");
	struct known_rank run = {
		.stamp.born = member_integer(introduction, "born"),
		.pid = (pid_t)member_integer(introduction, "pid"),
		.launcher = (int)member_integer(introduction, "launcher"),
	};

	if (json_array_size(places) != COUNT_OF(launchers) || run.launcher < NO_LAUNCHER ||
	    run.launcher >= (int)COUNT_OF(launchers))
		return;
	for (size_t i = 0; i < COUNT_OF(launchers); i++) {
		run.places[i].rank = (int32_t)member_integer(json_array_get(places, i), "rank");
		run.places[i].size = (int32_t)member_integer(json_array_get(places, i), "size");
	}
	snprintf(run.job, sizeof(run.job), "%s", member_text(introduction, "job"));
	snprintf(run.step, sizeof(run.step), "%s", member_text(introduction, "step"));
	keep_run(&run);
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

	if (getenv("TORCHELASTIC_RUN_ID") && getenv("LOCAL_WORLD_SIZE"))
		return (unsigned)parse_count(getenv("LOCAL_WORLD_SIZE"), 0);
	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (getenv(names[i]))
			return (unsigned)parse_count(getenv(names[i]), 0);
	return slurm_local_size();
}

static struct record_process describe(pid_t pid)
{
	struct record_process process = {.pid = pid};

	launch_describe(pid, &process);
	return process;
}

/* The launcher is the nearest ancestor, from PARENT up, that is not this rank. */
static pid_t find_launcher(pid_t parent)
{
	struct record_process self = describe(getpid());

	if (self.rank == NO_RANK)
		return -1;
	for (; parent > 1; parent = launch_read_stamp(parent).parent) {
		struct record_process ancestor = describe(parent);

		if (ancestor.rank != self.rank || ancestor.world_size != self.world_size)
			return parent;
	}
	return 0;
}

pid_t launch_starter(void)
{
	return find_launcher(getppid());
}

/* The job's cpuset still applies. */
void launch_unbind(pid_t parent)
{
	struct known_rank run = sight(getppid(), getppid(), 0);
	cpu_set_t ours;
	cpu_set_t theirs;

	keep_run(&run);
	parent = find_launcher(parent);
	if (parent <= 0 || sched_getaffinity(0, sizeof(ours), &ours) < 0 ||
	    sched_getaffinity(parent, sizeof(theirs), &theirs) < 0)
		return;
	CPU_OR(&ours, &ours, &theirs);
	sched_setaffinity(0, sizeof(ours), &ours);
}
