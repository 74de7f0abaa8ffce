#include "reader/batches.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "reader/progress.h"

#define THREADS_MAX 16
#define BATCHES 64 /* enough to share the work evenly, and so few that merging costs little */

struct crew {
	const struct intern *sources;
	const struct pass_plan *plan;
	const struct sharing *sharing;
	uint64_t batch_bytes;
	atomic_int result;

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
	struct crew *crew = context;

	pthread_mutex_lock(&crew->lock);
	progress_advance(&crew->progress, bytes);
	pthread_mutex_unlock(&crew->lock);
}

static bool take_batch(struct crew *crew, struct batch *batch)
{
	pthread_mutex_lock(&crew->lock);
	*batch = (struct batch){.first = crew->next};
	for (uint64_t bytes = 0; crew->next < crew->sources->count; crew->next++) {
		const struct source *source = intern_at(crew->sources, crew->next);

		if (bytes > crew->batch_bytes && !source->is_tied)
			break;
		bytes += size_of(source);
	}
	batch->end = crew->next;
	pthread_mutex_unlock(&crew->lock);
	return batch->end > batch->first;
}

/* Nothing is merged before the first batch is done, so that one needs no part of its own. */
static int read_batch(struct crew *crew, struct batch *batch)
{
	struct pass_plan plan = *crew->plan;
	int r = 0;

	plan.advance = advance;
	plan.advance_context = crew;
	if (batch->first > 0) {
		plan.context = batch->part = crew->sharing->begin(crew->plan->context);
		if (!batch->part)
			return -ENOMEM;
	}
	for (size_t i = batch->first; r == 0 && crew->result == 0 && i < batch->end; i++)
		r = pass_run(intern_at(crew->sources, i), &plan, &batch->warnings, &batch->error);
	return r;
}

static void hand_in(struct crew *crew, struct batch *batch, int r)
{
	if (r == 0 && batch->part)
		r = crew->sharing->merge(crew->plan->context, batch->part);
	if (crew->warnings)
		warnings_merge(crew->warnings, &batch->warnings);
	if (r < 0 && batch->error.text[0])
		*crew->error = batch->error;
	crew->result = r;
}

static void finish_batch(struct crew *crew, struct batch *batch, int r)
{
	pthread_mutex_lock(&crew->lock);
	while (crew->turn != batch->first)
		pthread_cond_wait(&crew->turn_passed, &crew->lock);
	pthread_mutex_unlock(&crew->lock);

	if (crew->result == 0)
		hand_in(crew, batch, r);
	/* Within the turn, since it may now share values with the whole. */
	if (batch->part)
		crew->sharing->discard(batch->part);

	pthread_mutex_lock(&crew->lock);
	crew->turn = batch->end;
	pthread_cond_broadcast(&crew->turn_passed);
	pthread_mutex_unlock(&crew->lock);

	warnings_clear(&batch->warnings);
}

static void *work(void *context)
{
	struct crew *crew = context;
	struct batch batch;

	while (crew->result == 0 && take_batch(crew, &batch))
		finish_batch(crew, &batch, read_batch(crew, &batch));
	return NULL;
}

static size_t threads_for(size_t files)
{
	cpu_set_t cpus;
	size_t count =
		sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) : THREADS_MAX;

	return MIN(MIN(count, files), THREADS_MAX);
}

int batches_run(const struct intern *sources, const struct pass_plan *plan,
		const struct sharing *sharing, struct warnings *warnings, struct error *error)
{
	uint64_t total = 0;

	for (size_t i = 0; i < sources->count; i++)
		total += size_of(intern_at(sources, i));

	struct crew crew = {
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
	size_t wanted = sharing ? threads_for(sources->count) : 1;
	size_t started = 0;

	/* Where threads are refused, as on a strict login node, fewer do the work. */
	while (started + 1 < wanted && pthread_create(&others[started], NULL, work, &crew) == 0)
		started++;
	work(&crew);
	while (started > 0)
		pthread_join(others[--started], NULL);
	progress_end(&crew.progress);
	return crew.result;
}
