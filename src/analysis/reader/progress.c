#include "analysis/reader/progress.h"

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"

#define FIRST_AFTER_NS (500 * NS_PER_MS)
#define INTERVAL_NS (200 * NS_PER_MS)
#define WIDTH 40

static atomic_bool line_is_taken;

struct progress progress_start(const char *verb, uint64_t total)
{
	return (struct progress){
		.verb = verb,
		.total = total,
		.due_ns = clock_now_ns() + FIRST_AFTER_NS,
		.is_wanted = total && !line_is_taken && isatty(STDERR_FILENO) &&
			     !atomic_exchange(&line_is_taken, true),
	};
}

void progress_advance(struct progress *progress, uint64_t amount)
{
	progress->done += amount;
	if (!progress->is_wanted || clock_now_ns() < progress->due_ns)
		return;
	fprintf(stderr, "\rflowfs: %s %3.0f%%", progress->verb,
		100.0 * (double)progress->done / (double)progress->total);
	progress->due_ns = clock_now_ns() + INTERVAL_NS;
	progress->is_shown = true;
}

void progress_end(struct progress *progress)
{
	if (progress->is_shown)
		fprintf(stderr, "\r%*s\r", WIDTH, "");
	if (progress->is_wanted)
		line_is_taken = false;
	progress->is_shown = progress->is_wanted = false;
}
