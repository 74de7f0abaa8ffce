#include "analysis/reader/runs.h"

#include "base/json.h"

#define MOST_TRIED 256 /* of the latest runs, so that a long sweep takes no quadratic time */
#define LATEST_HOST_US (INT64_C(3600) * 1000000) /* after the last sign of a command's run */

/* One host's share of a run. */
struct share {
	const struct recording *latest;
};

struct grouping {
	struct runs_found *runs;
	struct intern shares;
	struct intern lowest_ranks; /* of each run's recordings */
	struct intern steps;        /* the number of each one's latest run */
};

struct run_key {
	uint64_t of[2];
};

static struct run_key host_key(size_t run, const struct recording *recording)
{
	return (struct run_key){{run, hash_bytes(0, recording->host, strlen(recording->host))}};
}

static struct run_key rank_key(size_t run, const struct recording *recording)
{
	return (struct run_key){{run, recording->lowest_rank}};
}

static struct run_key step_key(const struct recording *recording)
{
	return (struct run_key){{hash_bytes(0, recording->job, strlen(recording->job)),
				 hash_bytes(0, recording->step, strlen(recording->step))}};
}

static bool has_same(const struct recording *a, const struct recording *b, const char *key)
{
	const json_t *ours = json_object_get(a->about, key),
		     *theirs = json_object_get(b->about, key);

	return ours == theirs || json_equal(ours, theirs);
}

/* An idle host's trace may not know its job. */
static bool is_of_other_job(const struct run *run, const struct recording *recording)
{
	return *run->job && *recording->job &&
	       (strcmp(run->job, recording->job) != 0 || strcmp(run->step, recording->step) != 0);
}

/* A mount may live on for any time, but a killed command must not take in next week's. */
static bool may_last_until(const struct run *run, int64_t time_us)
{
	return time_us < run->end_us ||
	       (run->is_open && (time_us < run->end_us + LATEST_HOST_US ||
				 !json_object_get(run->recordings->about, "command")));
}

enum kinship {
	KIN_NONE,
	KIN_COMPLETES, /* at another time: a late rank, or a wrong clock */
	KIN_OVERLAPS,
};

static enum kinship kinship_of(struct grouping *grouping, size_t number,
			       const struct recording *recording)
{
	const struct run *run = &grouping->runs->list[number];
	const struct run_key host = host_key(number, recording), rank = rank_key(number, recording);

	if (!recording->about != !run->recordings->about || is_of_other_job(run, recording) ||
	    (recording->has_ranks && intern_has(&grouping->lowest_ranks, &rank, sizeof(rank))))
		return KIN_NONE;

	const struct share *share = intern_find(&grouping->shares, &host, sizeof(host));
	const struct recording *neighbour = share ? share->latest : NULL;
	bool same_command = has_same(recording, run->recordings, "command");
	bool same_step = *run->step && *recording->step;
	bool has_other_ranks = recording->has_ranks && run->world_size > 1 &&
			       recording->world_size == run->world_size &&
			       (!neighbour || recording->lowest_rank > neighbour->highest_rank ||
				recording->highest_rank < neighbour->lowest_rank);
	bool overlaps = neighbour ? recording->start_us < neighbour->end_us
				  : may_last_until(run, recording->start_us);

	/* The ranks of one launch may each have words of their own. */
	if (overlaps && (same_command || same_step || has_other_ranks))
		return KIN_OVERLAPS;
	return (has_other_ranks && same_command) || (same_step && !neighbour) ? KIN_COMPLETES
									      : KIN_NONE;
}

static size_t choose_run(struct grouping *grouping, const struct recording *recording)
{
	size_t count = grouping->runs->count, chosen = count;
	enum kinship best = KIN_NONE;
	const struct run_key step = step_key(recording);
	const size_t *own = intern_find(&grouping->steps, &step, sizeof(step));

	/* On a busy machine, any number of runs may start between two hosts of a job. */
	if (own && *own + MOST_TRIED < count) {
		best = kinship_of(grouping, *own, recording);
		chosen = best == KIN_NONE ? count : *own;
	}
	for (size_t i = count - MIN(count, MOST_TRIED); i < count; i++) {
		enum kinship kinship = kinship_of(grouping, i, recording);

		if (kinship > best) {
			best = kinship;
			chosen = i;
		}
	}
	return chosen;
}

static int note_step(struct grouping *grouping, const struct recording *recording, size_t number)
{
	const struct run_key step = step_key(recording);

	if (!*recording->job)
		return 0;

	size_t *latest = intern_get(&grouping->steps, &step, sizeof(step));
	if (!latest)
		return -ENOMEM;
	*latest = number;
	return 0;
}

static int place(struct grouping *grouping, struct recording *recording)
{
	size_t number = choose_run(grouping, recording);
	struct run *run = &grouping->runs->list[number];
	const struct run_key host = host_key(number, recording), rank = rank_key(number, recording);
	struct share *share = intern_get(&grouping->shares, &host, sizeof(host));

	if (!share || note_step(grouping, recording, number) < 0 ||
	    (recording->has_ranks && !intern_get(&grouping->lowest_ranks, &rank, sizeof(rank))))
		return -ENOMEM;
	if (number == grouping->runs->count) {
		grouping->runs->count++;
		*run = (struct run){
			.recordings = recording, .job = "", .start_us = recording->start_us};
	} else {
		run->last->next_of_run = recording;
	}
	run->last = recording;
	run->hosts += !share->latest;
	share->latest = recording;
	if (!*run->job) {
		run->job = recording->job;
		run->step = recording->step;
	}
	run->trace_count += recording->count;
	run->end_us = MAX(run->end_us, recording->end_us);
	run->world_size = MAX(run->world_size, recording->world_size);
	run->is_open |= recording->lacks_footer || recording->lacks_last_pieces;
	return 0;
}

int runs_find(struct runs_found *runs, const struct outline *outline, const json_t *ahead_us)
{
	struct grouping grouping = {runs, INTERN_OF(struct share), INTERN_OF(bool),
				    INTERN_OF(size_t)};

	int r = recordings_find(&runs->recordings, outline, ahead_us);
	runs->list = calloc(runs->recordings.count + 1, sizeof(*runs->list));
	runs->count = 0;
	if (!runs->list)
		r = -ENOMEM;
	for (size_t i = 0; r == 0 && i < runs->recordings.count; i++)
		r = place(&grouping, &runs->recordings.list[i]);
	intern_free(&grouping.shares);
	intern_free(&grouping.lowest_ranks);
	intern_free(&grouping.steps);
	if (r < 0)
		runs_free(runs);
	return r;
}

void runs_free(struct runs_found *runs)
{
	free(runs->list);
	recordings_free(&runs->recordings);
	*runs = (struct runs_found){0};
}
