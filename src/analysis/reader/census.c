#include "analysis/reader/census.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"

/* Launchers start and end the nodes of a job within much less than this. */
#define VISIBLE_US 1000000
#define LISTED 8

struct host {
	const char *name;
	int64_t start_us;
	int64_t end_us;
	bool has_ranks;
};

struct counted_mount {
	uint64_t host; /* as in a caller */
	bool has_ranks;
	int32_t whole_size; /* of the largest launch that used it and lacks no rank */
};

struct census {
	const struct outline *outline;
	const json_t *ahead_us;
	struct warnings *warnings;
	struct intern hosts;
	struct intern mounts;
	struct intern idle_hosts; /* with a mount that no rank used */
	bool is_whole;
	bool is_one_run;
};

/* The ranks of one job and world size, in order. */
struct launch {
	const struct outline_caller *callers;
	size_t count;
	int64_t ranks;
	int64_t most_on_a_host;
	size_t hosts;
	size_t mounts;
	size_t idle_hosts; /* others, with a mount that no rank used */
};

static int count_hosts(struct census *census)
{
	for (size_t i = 0; i < census->outline->traces.count; i++) {
		const struct outline_trace *trace = intern_at(&census->outline->traces, i);
		struct host *host = intern_get(&census->hosts, trace->host, strlen(trace->host));
		int64_t ahead_us = member_integer(census->ahead_us, trace->host);
		uint64_t key[] = {trace->mount, hash_bytes(0, trace->host, strlen(trace->host))};
		struct counted_mount *mount = intern_get(&census->mounts, key, sizeof(key));

		if (!host || !mount)
			return -ENOMEM;
		mount->host = key[1];
		mount->has_ranks |= trace->has_ranks;
		host->name = trace->host;
		host->has_ranks |= trace->has_ranks;
		if (trace->start_us)
			host->start_us =
				MIN(host->start_us ?: INT64_MAX, trace->start_us - ahead_us);
		if (trace->end_us)
			host->end_us = MAX(host->end_us, trace->end_us - ahead_us);
		census->is_whole &= trace->is_whole;
	}

	/* Each step has its own mounts, so a host may be idle in one step and busy in the next. */
	for (size_t i = 0; i < census->mounts.count; i++) {
		const struct counted_mount *mount = intern_at(&census->mounts, i);

		if (!mount->has_ranks &&
		    !intern_get(&census->idle_hosts, &mount->host, sizeof(mount->host)))
			return -ENOMEM;
	}
	return 0;
}

static void list_item(char *list, size_t size, size_t index, const char *item)
{
	if (index <= LISTED)
		text_append(list, size, "%s%s", index ? ", " : "", index < LISTED ? item : "...");
}

/* One mount may serve many launches, so jobs are mixed only if none of them is in every mount. */
static int check_jobs(struct census *census)
{
	CLEANUP(intern_free) struct intern jobs = INTERN_OF(size_t);
	CLEANUP(intern_free) struct intern mounts = INTERN_OF(bool);
	CLEANUP(intern_free) struct intern pairs = INTERN_OF(bool);
	size_t widest = 0;
	char list[1200] = "";

	for (size_t i = 0; i < census->outline->callers.count; i++) {
		const struct outline_caller *caller = intern_at(&census->outline->callers, i);
		uint64_t key[] = {caller->mount, hash_bytes(0, caller->job, strlen(caller->job))};

		if (!caller->job[0] || intern_find(&pairs, key, sizeof(key)))
			continue;

		size_t *spread = intern_get(&jobs, caller->job, strlen(caller->job));
		if (!spread || !intern_get(&pairs, key, sizeof(key)) ||
		    !intern_get(&mounts, key, sizeof(key[0])))
			return -ENOMEM;
		if (++*spread == 1)
			list_item(list, sizeof(list), jobs.count - 1, caller->job);
		widest = MAX(widest, *spread);
	}
	if (widest == mounts.count)
		return 0;
	census->is_one_run = false;
	warnings_add(census->warnings, WARNING_MIXED_JOBS,
		     "the traces are from %zu different jobs (%s), and are counted as one run",
		     jobs.count, list);
	return 0;
}

static struct counted_mount *mount_of(struct census *census, const struct outline_caller *caller)
{
	uint64_t key[] = {caller->mount, caller->host};

	return intern_find(&census->mounts, key, sizeof(key));
}

static int count_ranks(struct census *census, struct launch *launch)
{
	CLEANUP(intern_free) struct intern hosts = INTERN_OF(int64_t);
	CLEANUP(intern_free) struct intern mounts = INTERN_OF(bool);

	for (size_t i = 0; i < launch->count; i++) {
		const struct outline_caller *caller = &launch->callers[i];
		uint64_t key[] = {caller->mount, caller->host};

		if (!intern_get(&mounts, key, sizeof(key)))
			return -ENOMEM;
		if (i > 0 && caller->rank == caller[-1].rank) {
			census->is_one_run &= caller->host == caller[-1].host;
			continue;
		}

		int64_t *ranks = intern_get(&hosts, &caller->host, sizeof(caller->host));
		if (!ranks)
			return -ENOMEM;
		++*ranks;
		launch->most_on_a_host = MAX(launch->most_on_a_host, *ranks);
		launch->ranks++;
	}
	launch->hosts = hosts.count;
	launch->mounts = mounts.count;

	launch->idle_hosts = census->idle_hosts.count;
	for (size_t i = 0; i < hosts.count; i++)
		launch->idle_hosts -= intern_has(&census->idle_hosts,
						 intern_key(&hosts, intern_at(&hosts, i), NULL),
						 sizeof(uint64_t));
	return 0;
}

/* Such as the tasks that start torchrun's workers, or another job that looked into the mount. */
static bool is_beside_whole_launch(struct census *census, const struct launch *launch)
{
	for (size_t i = 0; i < launch->count; i++) {
		const struct counted_mount *mount = mount_of(census, &launch->callers[i]);

		if (!mount || mount->whole_size < launch->callers->world_size)
			return false;
	}
	return true;
}

static void note_whole_launch(struct census *census, const struct launch *launch)
{
	int32_t world_size = launch->callers->world_size;

	for (size_t i = 0; launch->ranks == world_size && i < launch->count; i++) {
		struct counted_mount *mount = mount_of(census, &launch->callers[i]);

		if (mount)
			mount->whole_size = MAX(mount->whole_size, world_size);
	}
}

/* As with collective buffering: the first rank of each host does the I/O of the others. */
static bool has_only_leaders(const struct launch *launch)
{
	int64_t world_size = launch->callers->world_size;

	if (launch->most_on_a_host > 1 || launch->ranks < 2 || world_size % launch->ranks)
		return false;
	for (size_t i = 0; i < launch->count; i++)
		if (launch->callers[i].rank % (world_size / launch->ranks))
			return false;
	return true;
}

/* Returns whether each gap is a block that whole hosts would fill. */
static bool list_gaps(const struct launch *launch, char *list, size_t size)
{
	int64_t world_size = launch->callers->world_size;
	int64_t each = MAX(launch->most_on_a_host, 1);
	int64_t expected = 0;
	size_t gaps = 0;
	bool are_hosts = true;

	for (size_t i = 0; i <= launch->count; i++) {
		int64_t rank = i < launch->count ? launch->callers[i].rank : world_size;
		char gap[48] = "";

		if (rank > expected) {
			text_append(gap, sizeof(gap), "%" PRId64, expected);
			if (rank - expected > 1)
				text_append(gap, sizeof(gap), "-%" PRId64, rank - 1);
			list_item(list, size, gaps++, gap);
			are_hosts &=
				expected % each == 0 && (rank % each == 0 || rank == world_size);
		}
		expected = rank + 1;
	}
	return are_hosts;
}

static void check_launch(struct census *census, const struct launch *launch)
{
	const struct outline_caller *first = launch->callers;
	int64_t missing = first->world_size - launch->ranks;
	int64_t idle = (int64_t)launch->idle_hosts;
	char list[512] = "";

	if (missing <= 0 || !census->is_whole || has_only_leaders(launch) ||
	    is_beside_whole_launch(census, launch))
		return;
	/* The ranks of a host whose trace has none are idle, and not lost. */
	if (idle && (launch->ranks == 1 || missing <= idle * launch->most_on_a_host))
		return;

	bool are_hosts = list_gaps(launch, list, sizeof(list)) && launch->ranks > 1;
	census->warnings->lacks_host |= are_hosts;
	warnings_add(
		census->warnings, WARNING_MISSING_RANKS,
		"%" PRId64 " of %d ranks%s%s %s missing (%s): %s", missing, first->world_size,
		first->job[0] ? " of job " : "", first->job, missing == 1 ? "is" : "are", list,
		are_hosts
			? "a whole host's trace is probably missing"
			: "either a trace is missing, or not every rank used the traced directory");
}

static int by_launch(const struct outline_caller *a, const struct outline_caller *b)
{
	return strcmp(a->job, b->job) ?: a->world_size - b->world_size;
}

static int by_launch_and_rank(const void *left, const void *right)
{
	const struct outline_caller *a = left, *b = right;

	return by_launch(a, b) ?: a->rank - b->rank;
}

static int check_ranks(struct census *census)
{
	const struct intern *all = &census->outline->callers;
	AUTO_FREE struct outline_caller *callers = calloc(all->count + 1, sizeof(*callers));
	AUTO_FREE struct launch *launches = calloc(all->count + 1, sizeof(*launches));
	size_t launch_count = 0;
	size_t count = 0;
	size_t hosts = 0;
	size_t mounts = 0;
	bool one_is_in_every_mount = false;
	bool all_are_on_every_host = true;

	if (!callers || !launches)
		return -ENOMEM;
	for (size_t i = 0; i < census->hosts.count; i++)
		hosts += ((struct host *)intern_at(&census->hosts, i))->has_ranks;
	for (size_t i = 0; i < census->mounts.count; i++)
		mounts += ((struct counted_mount *)intern_at(&census->mounts, i))->has_ranks;
	for (size_t i = 0; i < all->count; i++) {
		const struct outline_caller *caller = intern_at(all, i);

		if (caller->rank >= 0 && (!caller->world_size || caller->rank < caller->world_size))
			callers[count++] = *caller;
	}
	qsort(callers, count, sizeof(*callers), by_launch_and_rank);
	for (size_t i = 0; i < count;) {
		struct launch launch = {.callers = &callers[i]};

		for (; i < count && by_launch(launch.callers, &callers[i]) == 0; i++)
			launch.count++;
		if (count_ranks(census, &launch) < 0)
			return -ENOMEM;
		launches[launch_count++] = launch;
		note_whole_launch(census, &launch);
		one_is_in_every_mount |= launch.mounts == mounts;
		all_are_on_every_host &= launch.hosts == hosts;
	}
	for (size_t i = 0; i < launch_count; i++)
		check_launch(census, &launches[i]);

	/* Steps on different hosts start and end when they like. */
	census->is_one_run &= one_is_in_every_mount || all_are_on_every_host;
	return 0;
}

/* A host that is only late or slow moves one end of its trace. A wrong clock moves both alike. */
static void check_clock(struct census *census, const struct host *host, const struct host *middle)
{
	int64_t at_start_us = host->start_us - middle->start_us;
	int64_t at_end_us = host->end_us - middle->end_us;
	int64_t least_us = MIN(imaxabs(at_start_us), imaxabs(at_end_us));
	int64_t off_us = (at_start_us + at_end_us) / 2;

	if (least_us < VISIBLE_US || imaxabs(at_start_us - at_end_us) > least_us / 2)
		return;
	warnings_add(census->warnings, WARNING_CLOCK,
		     "the clock of %s seems to be %.3f s %s that of %s; if so, give "
		     "--clock-offset %s=%.3fs",
		     host->name, (double)imaxabs(off_us) / 1e6, off_us > 0 ? "ahead of" : "behind",
		     middle->name, host->name,
		     (double)(off_us + member_integer(census->ahead_us, host->name)) / 1e6);
}

static int by_start(const void *left, const void *right)
{
	const struct host *a = left, *b = right;

	return (a->start_us > b->start_us) - (a->start_us < b->start_us)
		       ?: strcmp(a->name, b->name);
}

static int check_clocks(struct census *census)
{
	AUTO_FREE struct host *hosts = calloc(census->hosts.count + 1, sizeof(*hosts));
	size_t count = 0;

	if (!hosts)
		return -ENOMEM;
	for (size_t i = 0; i < census->hosts.count; i++) {
		const struct host *host = intern_at(&census->hosts, i);

		if (host->has_ranks && host->start_us && host->end_us)
			hosts[count++] = *host;
	}
	qsort(hosts, count, sizeof(*hosts), by_start);
	for (size_t i = 0; i < count; i++)
		check_clock(census, &hosts[i], &hosts[(count - 1) / 2]);
	return 0;
}

int census_take(const struct outline *outline, const json_t *ahead_us, struct warnings *warnings)
{
	struct census census = {
		.outline = outline,
		.ahead_us = ahead_us,
		.warnings = warnings,
		.hosts = INTERN_OF(struct host),
		.mounts = INTERN_OF(struct counted_mount),
		.is_whole = true,
		.is_one_run = true,
	};

	int r = count_hosts(&census) ?: check_jobs(&census) ?: check_ranks(&census);
	if (r == 0 && census.is_whole && census.is_one_run)
		r = check_clocks(&census);
	intern_free(&census.hosts);
	intern_free(&census.mounts);
	intern_free(&census.idle_hosts);
	return r;
}
