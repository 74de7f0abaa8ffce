#include "daemon/kernel/kernel.h"

#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "base/thread.h"
#include "daemon/kernel/perf.h"
#include "daemon/kernel/recorder.h"

#define PATIENCE_NS (2 * NS_PER_S)
#define FREE_PATIENCE_NS (100 * NS_PER_MS)

static const struct {
	unsigned categories;
	const char *thread;
	void (*work)(struct recorder *recorder);
} kinds[] = {
	{CATEGORY_BIT(CATEGORY_SCHED) | CATEGORY_BIT(CATEGORY_VM), "flowfs-sampler", sampler_work},
	{CATEGORY_BIT(CATEGORY_STORE), "flowfs-store", store_work},
};

struct kernel {
	struct kernel_setup setup;

	/* Guards the rest, and the stage and users of each recorder. No lock is taken under it. */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct recorder *recorders[COUNT_OF(kinds)]; /* of the recording under way */
	unsigned alive;                              /* recorders, with those left behind */
};

void recorder_reach(struct recorder *recorder, enum recorder_stage stage)
{
	pthread_mutex_lock(&recorder->kernel->lock);
	recorder->stage = stage;
	pthread_cond_broadcast(&recorder->kernel->changed);
	pthread_mutex_unlock(&recorder->kernel->lock);
}

void recorder_hold(struct recorder *recorder)
{
	pthread_mutex_lock(&recorder->kernel->lock);
	recorder->users++;
	pthread_mutex_unlock(&recorder->kernel->lock);
}

void recorder_drop(struct recorder *recorder)
{
	struct kernel *kernel = recorder->kernel;

	pthread_mutex_lock(&kernel->lock);
	bool last = --recorder->users == 0;
	pthread_mutex_unlock(&kernel->lock);
	if (!last)
		return;

	trace_feed_free(recorder->feed);
	cleanup_close(&recorder->wake_fd);
	free(recorder);
	pthread_mutex_lock(&kernel->lock);
	kernel->alive--;
	pthread_cond_broadcast(&kernel->changed);
	pthread_mutex_unlock(&kernel->lock);
}

static void *run_recorder(void *argument)
{
	struct recorder *recorder = argument;

	recorder->work(recorder);
	recorder_reach(recorder, RECORDER_WRITTEN);
	recorder_drop(recorder);
	return NULL;
}

static bool start_recorder(struct kernel *kernel, size_t kind, unsigned categories)
{
	struct recorder *recorder = malloc(sizeof(*recorder));
	if (!recorder)
		return false;

	*recorder = (struct recorder){
		.setup = &kernel->setup,
		.categories = categories,
		.feed = trace_feed_new(kernel->setup.tracer, false),
		.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.kernel = kernel,
		.work = kinds[kind].work,
		.users = 2,
	};
	pthread_mutex_lock(&kernel->lock);
	kernel->alive++;
	kernel->recorders[kind] = recorder;
	pthread_mutex_unlock(&kernel->lock);
	if (recorder->feed && recorder->wake_fd >= 0 &&
	    thread_start(NULL, kinds[kind].thread, run_recorder, recorder) == 0)
		return true;
	recorder_reach(recorder, RECORDER_WRITTEN);
	recorder_drop(recorder);
	return false;
}

static bool await_stage(struct kernel *kernel, enum recorder_stage stage)
{
	int64_t until_ns = clock_now_ns() + PATIENCE_NS;
	bool all = true;

	pthread_mutex_lock(&kernel->lock);
	for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
		const struct recorder *recorder = kernel->recorders[kind];

		while (recorder && recorder->stage < (int)stage &&
		       thread_wait_until(&kernel->changed, &kernel->lock, until_ns))
			;
		all &= !recorder || recorder->stage >= (int)stage;
	}
	pthread_mutex_unlock(&kernel->lock);
	return all;
}

static void recording_started(void *context, unsigned categories)
{
	struct kernel *kernel = context;

	for (size_t kind = 0; kind < COUNT_OF(kinds); kind++)
		if (categories & kinds[kind].categories &&
		    !start_recorder(kernel, kind, categories))
			log_message(
				kernel->setup.log,
				"out of memory, threads or descriptors: the trace will lack the kernel's side");
	await_stage(kernel, RECORDER_WATCHING);
}

static void recording_stopping(void *context)
{
	struct kernel *kernel = context;

	for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
		if (!kernel->recorders[kind])
			continue;
		kernel->recorders[kind]->ending = true;
		eventfd_write(kernel->recorders[kind]->wake_fd, 1);
	}
	if (!await_stage(kernel, RECORDER_WRITTEN))
		log_message(kernel->setup.log,
			    "the last records of the kernel's side did not come in time");

	for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
		pthread_mutex_lock(&kernel->lock);
		struct recorder *recorder = kernel->recorders[kind];
		bool late = recorder && recorder->stage != RECORDER_WRITTEN;
		kernel->recorders[kind] = NULL;
		pthread_mutex_unlock(&kernel->lock);
		if (!recorder)
			continue;
		recorder->forsaken = true;
		trace_lost_records(recorder->feed, late);
		recorder_drop(recorder);
	}
}

struct kernel *kernel_start(const struct kernel_setup *setup)
{
	struct kernel *kernel = calloc(1, sizeof(*kernel));

	if (!kernel)
		return NULL;
	kernel->setup = *setup;
	pthread_mutex_init(&kernel->lock, NULL);
	pthread_cond_init(&kernel->changed, NULL);
	tracer_follow(setup->tracer,
		      &(struct trace_follower){recording_started, recording_stopping, kernel});
	return kernel;
}

void kernel_expect_command(struct kernel *kernel)
{
	if (!kernel)
		return;
	pthread_mutex_lock(&kernel->lock);
	for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
		if (!kernel->recorders[kind])
			continue;
		kernel->recorders[kind]->expecting = true;
		eventfd_write(kernel->recorders[kind]->wake_fd, 1);
	}
	pthread_mutex_unlock(&kernel->lock);
}

bool kernel_free(struct kernel *kernel)
{
	int64_t until_ns = clock_now_ns() + FREE_PATIENCE_NS;

	if (!kernel)
		return true;
	pthread_mutex_lock(&kernel->lock);
	while (kernel->alive > 0 && thread_wait_until(&kernel->changed, &kernel->lock, until_ns))
		;
	bool stuck = kernel->alive > 0;
	pthread_mutex_unlock(&kernel->lock);
	if (stuck)
		return false;

	tracer_follow(kernel->setup.tracer, &(struct trace_follower){0});
	pthread_mutex_destroy(&kernel->lock);
	pthread_cond_destroy(&kernel->changed);
	free(kernel);
	return true;
}

const char *kernel_method(enum category category, struct error *why)
{
	char line[96];

	if (perf_probe(why) == 0)
		return "perf";
	if (category == CATEGORY_VM ||
	    proc_read_line(getpid(), "schedstat", line, sizeof(line)) == 0)
		return "proc";
	text_append(why->text, sizeof(why->text), ", and the kernel has no /proc/PID/schedstat");
	return "none";
}

void kernel_annotate(json_t *header, unsigned categories)
{
	static const char *const keys[CATEGORY_COUNT] = {
		[CATEGORY_SCHED] = "sched_method", [CATEGORY_VM] = "vm_method"};

	for (int category = 0; category < CATEGORY_COUNT; category++) {
		struct error why;

		if (!keys[category] || !(categories & CATEGORY_BIT(category)))
			continue;

		const char *method = kernel_method(category, &why);
		json_object_set_new(header, keys[category], json_string(method));
		if (strcmp(method, "perf") != 0)
			json_object_set_new(header, "method_reason", printable_json(why.text));
	}
}
