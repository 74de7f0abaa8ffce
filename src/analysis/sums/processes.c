#include "analysis/sums/processes.h"

#include "base/json.h"

/* Pids are given out in turn, so one comes again only after many others, and beside the newest. */
#define PIDS_BETWEEN 200
#define PIDS_APART 100

#define MOST_STEPS 16 /* back through the programs of one pid */

void processes_init(struct processes *processes)
{
	processes->all = INTERN_OF(struct process_sum);
	processes->latest = INTERN_OF(struct process_sum *);
	processes->commands = processes->hosts = INTERN_OF(char);
}

void processes_free(struct processes *processes)
{
	intern_free(&processes->all);
	intern_free(&processes->latest);
	intern_free(&processes->commands);
	intern_free(&processes->hosts);
}

const char *process_host(const struct processes *processes, const struct process_sum *process)
{
	return intern_key(&processes->hosts, intern_at(&processes->hosts, process->host), NULL);
}

const char *process_command(const struct processes *processes, const struct process_sum *process)
{
	return intern_key(&processes->commands, intern_at(&processes->commands, process->command),
			  NULL);
}

static struct process_sum *append(struct processes *processes, const struct process_sum *model,
				  const char *command)
{
	uint32_t number = (uint32_t)processes->all.count;
	const void *name = intern_get(&processes->commands, command, strlen(command));
	struct process_sum *process =
		name ? intern_get(&processes->all, &number, sizeof(number)) : NULL;

	if (process) {
		*process = *model;
		process->command = (uint32_t)intern_number(name);
	}
	return process;
}

/* The pid's latest process, which has no name until a record announces it. */
static struct process_sum **latest_of(struct processes *processes, const struct entry *entry)
{
	const void *name = intern_get(&processes->hosts, entry->host, strlen(entry->host));
	if (!name)
		return NULL;

	uint32_t host = (uint32_t)intern_number(name);
	const uint64_t key[] = {entry->mount, (uint64_t)host << 32 | (uint32_t)entry->pid};
	struct process_sum **latest = intern_get(&processes->latest, key, sizeof(key));

	if (latest && !*latest)
		*latest = append(processes,
				 &(struct process_sum){.pid = entry->pid,
						       .rank = entry->rank,
						       .host = host,
						       .since_ns = -1},
				 "");
	return latest && *latest ? latest : NULL;
}

static bool is_pid_reused(const struct processes *processes, const struct process_sum *known,
			  int64_t at_ns)
{
	return at_ns > MAX(known->last_ns, known->since_ns) &&
	       processes->all.count - intern_number(known) > PIDS_BETWEEN &&
	       known->pid > processes->newest_pid &&
	       known->pid - processes->newest_pid < PIDS_APART;
}

int processes_announce(struct processes *processes, const struct entry *entry, int64_t at_ns)
{
	const char *command = member_text(entry->json, "comm");
	const char *job = member_text(entry->json, "job"), *step = member_text(entry->json, "step");
	const void *name = intern_get(&processes->commands, command, strlen(command));
	struct process_sum **latest = name ? latest_of(processes, entry) : NULL;
	if (!latest)
		return -ENOMEM;

	struct process_sum *known = *latest;
	struct process_sum fresh = {
		.pid = entry->pid,
		.rank = entry->rank,
		.host = known->host,
		.command = (uint32_t)intern_number(name),
		.since_ns = at_ns,
		.step = (uint32_t)hash_bytes(hash_bytes(0, job, strlen(job)), step, strlen(step)),
	};

	if (known->since_ns < 0) {
		known->rank = MAX(known->rank, fresh.rank);
		known->command = fresh.command;
		known->since_ns = fresh.since_ns;
		known->step = fresh.step;
		processes->newest_pid = entry->pid;
		return 0;
	}

	/* A process is announced again in each piece of a trace, and if the daemon forgot it. */
	if (known->command == fresh.command && known->step == fresh.step &&
	    (known->rank == fresh.rank || known->rank < 0 || fresh.rank < 0) &&
	    !is_pid_reused(processes, known, at_ns))
		return 0;

	/* The records of a quick exec may have changed places. */
	bool is_late = at_ns < known->since_ns;
	fresh.earlier = is_late ? known->earlier : known;
	fresh.is_replaced = is_late;

	struct process_sum *process = append(processes, &fresh, command);
	if (!process)
		return -ENOMEM;
	*(is_late ? &known->earlier : latest) = process;
	known->is_replaced |= !is_late;
	processes->newest_pid = entry->pid;
	return 0;
}

/* A sum names its own command. Without a pid, all processes of that command and rank are one. */
static struct process_sum *process_of_sum(struct processes *processes, const struct entry *entry,
					  struct process_sum *latest)
{
	const char *command = member_text(entry->json, "comm");
	const void *name = intern_get(&processes->commands, command, strlen(command));
	if (!name)
		return NULL;

	uint32_t number = (uint32_t)intern_number(name);
	if (entry->pid && latest->since_ns < 0 && !*process_command(processes, latest))
		latest->command = number;

	struct process_sum *process = entry->pid ? latest : NULL;
	for (int steps = 0; process && steps < MOST_STEPS; steps++, process = process->earlier)
		if (process->command == number || !*command)
			return process;

	const uint64_t key[] = {entry->mount, latest->host, (uint32_t)entry->pid,
				(uint32_t)entry->rank, number};
	struct process_sum **own = intern_get(&processes->latest, key, sizeof(key));
	if (own && !*own)
		*own = append(processes,
			      &(struct process_sum){.pid = entry->pid,
						    .rank = entry->rank,
						    .host = latest->host,
						    .since_ns = -1,
						    .step = latest->step},
			      command);
	return own ? *own : NULL;
}

struct process_sum *processes_at(struct processes *processes, const struct entry *entry,
				 int64_t at_ns)
{
	struct process_sum **latest = latest_of(processes, entry);
	struct process_sum *process = latest ? *latest : NULL;

	if (process && entry->type == RECORD_SUM)
		return process_of_sum(processes, entry, process);

	/* Lines are not so far out of order, and a damaged trace must not take quadratic time. */
	for (int steps = 0;
	     process && process->earlier && at_ns < process->since_ns && steps < MOST_STEPS;
	     steps++)
		process = process->earlier;
	return process;
}

static void lengthen_life(struct process_sum *process, int64_t first_ns, int64_t last_ns)
{
	process->first_ns = process->last_ns ? MIN(process->first_ns, first_ns) : first_ns;
	process->last_ns = MAX(process->last_ns, last_ns);
}

/* A thread's requests overlap if they are asynchronous, and it cannot wait longer than it lives. */
static void retire(struct thread_sum *thread)
{
	struct process_sum *process = thread->process;
	double life_ns = (double)(thread->last_ns - thread->first_ns);
	double waited_ns = fmin(thread->waited_ns, life_ns);

	if (process) {
		process->threads_ns += life_ns;
		process->waited_ns += waited_ns;
		process->longest_waited_ns = fmax(process->longest_waited_ns, waited_ns);
	}
	*thread = (struct thread_sum){0};
}

int processes_add_request(struct processes *processes, const struct entry *entry, int64_t at_ns,
			  const struct tally *one)
{
	int32_t tid = entry->tid ?: entry->pid;
	struct thread_sum *thread = &processes->threads[(tid + entry->mount) % THREAD_SLOTS];
	struct process_sum *process = thread->process;

	if (!process || entry->type == RECORD_SUM || process->pid != entry->pid ||
	    thread->mount != entry->mount || process->is_replaced || at_ns < process->since_ns ||
	    strcmp(thread->host, entry->host) != 0)
		process = processes_at(processes, entry, at_ns);
	if (!process)
		return -ENOMEM;
	tally_merge(&process->totals, one);
	process->rank = MAX(process->rank, entry->rank);
	if (entry_is_background(entry))
		return 0;

	if (thread->process != process || thread->tid != tid) {
		retire(thread);
		*thread = (struct thread_sum){process, process_host(processes, process),
					      entry->mount, tid, .first_ns = at_ns};
	}

	int64_t end_ns = one->last_ns;
	thread->first_ns = MIN(thread->first_ns, at_ns);
	thread->last_ns = MAX(thread->last_ns, end_ns);
	thread->waited_ns += entry->wait ? 0 : one->dur_ns;
	lengthen_life(process, at_ns, end_ns);
	return 0;
}

int processes_add_interval(struct processes *processes, const struct entry *entry, int64_t at_ns,
			   int64_t dur_ns)
{
	struct process_sum *process = processes_at(processes, entry, at_ns);

	if (!process)
		return -ENOMEM;
	lengthen_life(process, at_ns, at_ns + dur_ns);
	return 0;
}

void processes_finish(struct processes *processes)
{
	for (size_t i = 0; i < THREAD_SLOTS; i++)
		if (processes->threads[i].process)
			retire(&processes->threads[i]);
}

int processes_merge(struct processes *into, struct processes *from)
{
	processes_finish(from);
	for (size_t i = 0; i < from->all.count; i++) {
		const struct process_sum *part = intern_at(&from->all, i);
		struct process_sum *process = append(into, part, process_command(from, part));
		const void *host = intern_counterpart(&into->hosts, &from->hosts, part->host);

		if (!process || !host)
			return -ENOMEM;
		process->host = (uint32_t)intern_number(host);
		process->earlier = NULL;
	}
	return 0;
}

/* The mean of its threads; but one that only starts and ends the work must not halve it. */
double process_io_share(const struct process_sum *process)
{
	double life_ns = process_life_ns(process);

	if (life_ns <= 0)
		return 0;

	double all_ns = fmax(life_ns, process->threads_ns);
	double share = fmax(process->waited_ns / all_ns, process->longest_waited_ns / life_ns);
	return fmin(share + (process->library_ns / all_ns), 1);
}
