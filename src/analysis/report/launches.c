/* Finding the commands of a job that ran one after another. */
#include "analysis/report/phases.h"

#define MOST_LAUNCHES 200
#define MOST_WITHOUT_RANKS 24 /* more than that are the steps of a build or a loop */

/* Less is the housekeeping between a script's commands, or the script itself. */
#define LEAST_REQUESTS 100
#define LEAST_BYTES MIB
#define LEAST_IO_SHARE 0.002

static bool does_work(const struct process_sum *process)
{
	const struct tally *totals = &process->totals;

	if (process->last_ns == 0 || totals->requests == 0)
		return false;
	return (totals->requests >= LEAST_REQUESTS ||
		totals->bytes_read + totals->bytes_written >= LEAST_BYTES) &&
	       (process->rank >= 0 || process_io_share(process) >= LEAST_IO_SHARE);
}

static int by_start(const void *left, const void *right)
{
	const struct process_sum *a = *(const struct process_sum *const *)left;
	const struct process_sum *b = *(const struct process_sum *const *)right;

	return COMPARE(a->first_ns, b->first_ns) ?: COMPARE(intern_number(a), intern_number(b));
}

static int group(const struct processes *processes, void *const *workers, struct launch *launches)
{
	CLEANUP(intern_free) struct intern ranks = INTERN_OF(int); /* each one's latest launch */
	const struct process_sum *leader = NULL;
	int64_t until_ns = 0;
	int count = 0, without_ranks = 0;

	for (; *workers; workers++) {
		const struct process_sum *process = *workers;
		int *latest = intern_get(&ranks, &process->rank, sizeof(process->rank));
		if (!latest)
			return -ENOMEM;

		/* One rank may be done before another starts. */
		bool is_missing_rank = leader && process->rank >= 0 && leader->rank >= 0 &&
				       *latest != count && process->command == leader->command &&
				       process->step == leader->step;
		if (!leader || (process->first_ns >= until_ns && !is_missing_rank)) {
			without_ranks += process->rank < 0;
			if (count == MOST_LAUNCHES || without_ranks > MOST_WITHOUT_RANKS)
				return 0;
			launches[count++].first_ns = process->first_ns;
			leader = process;
		}
		if (process->totals.dur_ns > leader->totals.dur_ns)
			leader = process;
		launches[count - 1].command = process_command(processes, leader);
		*latest = count;
		until_ns = MAX(until_ns, process->last_ns);
	}
	return count;
}

int launches_find(const struct processes *processes, struct launch **launches)
{
	AUTO_FREE void **workers = calloc(processes->all.count + 1, sizeof(void *));
	size_t count = 0;

	*launches = calloc(MOST_LAUNCHES, sizeof(**launches));
	if (!workers || !*launches)
		return -ENOMEM;
	for (size_t i = 0; i < processes->all.count; i++)
		if (does_work(intern_at(&processes->all, i)))
			workers[count++] = intern_at(&processes->all, i);
	qsort(workers, count, sizeof(void *), by_start);

	int r = group(processes, workers, *launches);
	if (r == 0)
		**launches = (struct launch){.command = ""};
	return r ?: 1;
}
