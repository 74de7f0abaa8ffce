#include "analysis/reader/batches.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "analysis/reader/progress.h"

#define THREADS_MAX 16
#define BATCHES 64 /* enough to share the work evenly, and so few that merging costs little */

struct scanners {
	const struct intern *sources;
	const struct pass_plan *plan;
	const struct sharing *sharing;
	uint64_t batch_bytes;
	atomic_int result;
	atomic_int spare_cpus;

	/* These two and the plan's context belong to the batch whose turn it is. */
	struct warnings *warnings;
	struct error *error;

	pthread_mutex_t lock; /* for all below */
	pthread_cond_t turn_passed;
	size_t next; /* the first source that nobody has taken */
	size_t turn; /* the first source that is not merged */
	struct progress progress;
};

struct batch {
	size_t first;
	size_t end;
	void *part;
	struct warnings warnings;
	struct error error;
};

static uint64_t size_of(const struct source *source)
{
	return source->end - source->start;
}

static void advance(void *context, uint64_t bytes)
{
	struct scanners *scanners = context;

	pthread_mutex_lock(&scanners->lock);
	progress_advance(&scanners->progress, bytes);
	pthread_mutex_unlock(&scanners->lock);
}

static bool take_batch(struct scanners *scanners, struct batch *batch)
{
	pthread_mutex_lock(&scanners->lock);
	*batch = (struct batch){.first = scanners->next};
	for (uint64_t bytes = 0; scanners->next < scanners->sources->count; scanners->next++) {
		const struct source *source = intern_at(scanners->sources, scanners->next);

		if (bytes > scanners->batch_bytes && !source->is_tied)
			break;
		bytes += size_of(source);
	}
	batch->end = scanners->next;
	pthread_mutex_unlock(&scanners->lock);
	return batch->end > batch->first;
}

/* Passes over what holds none of the wanted traces. */
static int read_source(const struct source *source, const struct pass_plan *plan,
		       struct batch *batch)
{
	const struct starts *starts = plan->only ? &plan->starts[source->number] : NULL;
	struct range range = {0};
	int r = 0;

	if (!starts || !starts->count)
		return pass_run(source, plan, &batch->warnings, &batch->error);
	while (r == 0 && starts_next_range(starts, source->number, plan->only, &range)) {
		struct source part = *source;

		part.start = starts->list[range.first].offset;
		part.first_section = starts->list[range.first].section;
		part.lines_before = starts->list[range.first].lines_before;
		if (range.end < starts->count)
			part.end = starts->list[range.end].offset;
		r = pass_run(&part, plan, &batch->warnings, &batch->error);
	}
	return r;
}

/* Nothing is merged before the first batch is done, so that one needs no part of its own. */
static int read_batch(struct scanners *scanners, struct batch *batch)
{
	struct pass_plan plan = *scanners->plan;
	int r = 0;

	plan.advance = advance;
	plan.advance_context = scanners;
	plan.spare_cpus = &scanners->spare_cpus;
	if (batch->first > 0) {
		plan.context = batch->part = scanners->sharing->begin(scanners->plan->context);
		if (!batch->part)
			return -ENOMEM;
	}
	for (size_t i = batch->first; r == 0 && scanners->result == 0 && i < batch->end; i++)
		r = read_source(intern_at(scanners->sources, i), &plan, batch);
	return r;
}

static void hand_in(struct scanners *scanners, struct batch *batch, int r)
{
	if (r == 0 && batch->part)
		r = scanners->sharing->merge(scanners->plan->context, batch->part);
	if (scanners->warnings)
		warnings_merge(scanners->warnings, &batch->warnings);
	if (r < 0 && batch->error.text[0])
		*scanners->error = batch->error;
	scanners->result = r;
}

static void finish_batch(struct scanners *scanners, struct batch *batch, int r)
{
	pthread_mutex_lock(&scanners->lock);
	while (scanners->turn != batch->first)
		pthread_cond_wait(&scanners->turn_passed, &scanners->lock);
	pthread_mutex_unlock(&scanners->lock);

	if (scanners->result == 0)
		hand_in(scanners, batch, r);
	/* Within the turn, since it may now share values with the whole. */
	if (batch->part)
		scanners->sharing->discard(batch->part);

	pthread_mutex_lock(&scanners->lock);
	scanners->turn = batch->end;
	pthread_cond_broadcast(&scanners->turn_passed);
	pthread_mutex_unlock(&scanners->lock);

	warnings_clear(&batch->warnings);
}

static void *work(void *context)
{
	struct scanners *scanners = context;
	struct batch batch;

	while (scanners->result == 0 && take_batch(scanners, &batch))
		finish_batch(scanners, &batch, read_batch(scanners, &batch));
	scanners->spare_cpus++;
	return NULL;
}

static size_t usable_cpus(void)
{
	cpu_set_t cpus;
	size_t count =
		sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : THREADS_MAX;

	return MIN(count, THREADS_MAX);
}

int batches_run(const struct intern *sources, const struct pass_plan *plan,
		const struct sharing *sharing, struct warnings *warnings, struct error *error)
{
	uint64_t total = 0;

	for (size_t i = 0; i < sources->count; i++)
		total += size_of(intern_at(sources, i));

	struct scanners scanners = {
		.sources = sources,
		.plan = plan,
		.sharing = sharing,
		.batch_bytes = sharing ? total / BATCHES : UINT64_MAX,
		.warnings = warnings,
		.error = error,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.turn_passed = PTHREAD_COND_INITIALIZER,
		.progress = progress_start(plan->depth == PASS_FULL ? "reading" : "opening", total),
	};
	pthread_t others[THREADS_MAX];
	size_t cpus = usable_cpus();
	size_t wanted = sharing ? MIN(cpus, sources->count) : 1;
	size_t started = 0;

	scanners.spare_cpus = (int)(cpus - wanted);

	/* Where threads are refused, as on a strict login node, fewer do the work. */
	while (started + 1 < wanted && pthread_create(&others[started], NULL, work, &scanners) == 0)
		started++;
	work(&scanners);
	while (started > 0)
		pthread_join(others[--started], NULL);
	progress_end(&scanners.progress);
	return scanners.result;
}
