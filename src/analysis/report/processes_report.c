/* Processes and commands in the report, and whether the job is bound by I/O. */
#include "analysis/reader/partial.h"
#include "analysis/report/parts.h"
#include "base/json.h"

#define LISTED_PROCESSES 10000
#define LISTED_COMMANDS 1000

/* The commands that do this much of the waiting speak for the job, and idle launchers do not. */
#define MAIN_SHARE 0.9
#define BOUND_SHARE 0.5
#define PARTLY_BOUND_SHARE 0.15

struct command {
	struct tally totals;
	uint64_t processes;
	double life_ns;
	double waited_ns;
	double trip_weight; /* its requests, less the threads that make them side by side */
	bool is_main;
};

static json_t *share_json(double part, double whole)
{
	return json_real(whole > 0 ? round(1e4 * fmin(part / whole, 1)) / 1e4 : 0);
}

static json_t *process_json(const void *processes, const void *sum)
{
	const struct process_sum *process = sum;
	json_t *item = json_pack("{s:i}", "pid", process->pid);

	member_set_name(item, "host", process_host(processes, process));
	member_set_name(item, "comm", process_command(processes, process));
	if (process->rank >= 0)
		json_object_set_new(item, "rank", json_integer(process->rank));
	tally_put(item, &process->totals);
	json_object_set_new(item, "life_ns", whole_json(process_life_ns(process)));
	json_object_set_new(item, "io_share", share_json(process_io_share(process), 1));
	return item;
}

/* In a collective, other ranks may make all the requests. */
static bool does_io(const struct process_sum *process)
{
	return process->totals.requests > 0 || process->library_ns > 0;
}

/* Each command has the same number in COMMANDS as in PROCESSES. */
static int sum_commands(const struct processes *processes, struct intern *commands)
{
	for (size_t i = 0; i < processes->commands.count; i++)
		if (!intern_counterpart(commands, &processes->commands, i))
			return -ENOMEM;
	for (size_t i = 0; i < processes->all.count; i++) {
		const struct process_sum *process = intern_at(&processes->all, i);
		struct command *command = intern_at(commands, process->command);
		double waited_ns = process_io_share(process) * process_life_ns(process);

		if (!does_io(process))
			continue;
		tally_merge(&command->totals, &process->totals);
		command->processes++;
		command->life_ns += process_life_ns(process);
		command->waited_ns += waited_ns;
		command->trip_weight += (double)process->totals.requests * waited_ns /
					fmax(process->waited_ns + process->library_ns, 1);
	}
	return 0;
}

static json_t *command_json(const void *commands, const void *sum)
{
	const struct command *command = sum;
	json_t *item = json_object();

	member_set_name(item, "comm", intern_key(commands, command, NULL));
	json_object_set_new(item, "processes", amount_json(command->processes));
	tally_put(item, &command->totals);
	json_object_set_new(item, "life_ns", whole_json(command->life_ns));
	json_object_set_new(item, "io_share", share_json(command->waited_ns, command->life_ns));
	return item;
}

struct life {
	int64_t first_ns;
	int64_t last_ns;
};

static int by_start(const void *left, const void *right)
{
	return COMPARE(((const struct life *)left)->first_ns,
		       ((const struct life *)right)->first_ns);
}

/* For how long any process of a main command lived. */
static json_t *active_json(const struct processes *processes, const struct intern *commands)
{
	AUTO_FREE struct life *lives = calloc(processes->all.count + 1, sizeof(*lives));
	size_t count = 0;
	int64_t active_ns = 0, until_ns = 0;

	if (!lives)
		return NULL;
	for (size_t i = 0; i < processes->all.count; i++) {
		const struct process_sum *process = intern_at(&processes->all, i);
		const struct command *command = intern_at(commands, process->command);

		if (command->is_main && does_io(process))
			lives[count++] = (struct life){process->first_ns, process->last_ns};
	}
	qsort(lives, count, sizeof(*lives), by_start);
	for (size_t i = 0; i < count; i++) {
		active_ns += MAX(lives[i].last_ns - MAX(lives[i].first_ns, until_ns), 0);
		until_ns = MAX(until_ns, lives[i].last_ns);
	}
	return json_integer(active_ns);
}

static int judge_job(const struct summary *summary, const struct intern *commands, json_t *report)
{
	AUTO_FREE void **sorted = tallies_sorted(commands, SORT_TIME);
	AUTO_JSON json_t *names = json_array();
	struct command job = {0};
	double all_waited_ns = 0;

	if (!sorted)
		return -ENOMEM;
	for (size_t i = 0; sorted[i]; i++)
		all_waited_ns += ((struct command *)sorted[i])->waited_ns;
	for (size_t i = 0; sorted[i] && job.waited_ns < MAIN_SHARE * all_waited_ns; i++) {
		struct command *command = sorted[i];

		command->is_main = true;
		job.processes += command->processes;
		job.life_ns += command->life_ns;
		job.waited_ns += command->waited_ns;
		job.trip_weight += command->trip_weight;
		if (i < LISTED_COMMANDS)
			json_array_append_new(names,
					      printable_json(intern_key(commands, command, NULL)));
	}
	if (job.life_ns <= 0)
		return 0;

	/* Trips through FUSE lie between requests, and the bare job would not make them. */
	double trips_ns = fmin(summary->overhead.trips_ns * job.trip_weight /
				       member_number(report, "requests"),
			       job.life_ns - job.waited_ns);
	double share = job.waited_ns / (job.life_ns - trips_ns);
	const char *bound = share >= BOUND_SHARE          ? "yes"
			    : share >= PARTLY_BOUND_SHARE ? "partly"
							  : "no";
	json_t *verdict = json_pack("{s:s,s:O,s:o,s:o,s:o,s:o,s:I}", "io_bound", bound, "commands",
				    names, "processes", amount_json(job.processes), "io_share",
				    share_json(job.waited_ns, job.life_ns), "trip_share",
				    share_json(trips_ns, job.life_ns), "active_ns",
				    active_json(&summary->processes, commands), "trace_ns",
				    (json_int_t)summary->end_ns);
	return json_object_set_new(report, "job", verdict) < 0 ? -ENOMEM : 0;
}

int processes_report(const struct summary *summary, enum sort_measure measure, json_t *report)
{
	CLEANUP(intern_free) struct intern commands = INTERN_OF(struct command);

	return tallies_report(&summary->processes.all, measure, LISTED_PROCESSES, process_json, &summary->processes, report, "processes", "process_count")
		       ?: sum_commands(&summary->processes, &commands)
		       ?: tallies_report(&commands, measure, LISTED_COMMANDS, command_json, &commands, report, "commands", "command_count")
		       ?: judge_job(summary, &commands, report);
}

void processes_qualify(json_t *report)
{
	if (partial_lacks(report, PARTIAL_ANY & ~(PARTIAL_TIME | PARTIAL_CALLERS)))
		json_object_del(json_object_get(report, "job"), "io_bound");
}
