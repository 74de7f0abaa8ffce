/*
 * The kernel's side of a trace: the categories sched, vm and store. Its threads and descriptors
 * exist only while one of them is recorded.
 */
#pragma once

#include "base/proc.h"
#include "control/mounts.h"
#include "daemon/monitor/callers.h"

struct kernel;

struct kernel_directory {
	const char *point;
	dev_t device; /* of our mount; 0 if there is none */
	const struct mount_entry *store;
};

/* What it points to must last until kernel_free() has succeeded. */
struct kernel_setup {
	struct tracer *tracer;
	struct log *log;
	struct callers *callers;
	struct kernel_directory *directories;
	size_t count;

	/* The job is the descendants of the processes that LIST adds, or else those themselves. */
	bool descendants;
	void (*list)(void *context, struct pids *pids);

	/* Takes COUNT of the daemon's descriptors if they can be spared. A negative one gives back.
	 */
	bool (*take_descriptors)(void *context, long count);
	void *context;
};

/* Follows the tracer's recordings from now on, beginning with one that is under way. */
struct kernel *kernel_start(const struct kernel_setup *setup);

/* Says that a command is about to start. Never waits. Takes null. */
void kernel_expect_command(struct kernel *kernel);

/* After the last recording. False if a thread is stuck, and nothing was freed. Takes null. */
bool kernel_free(struct kernel *kernel);

/* "perf", "proc" or "none", for sched or vm. Unless it is the first, WHY says why. */
const char *kernel_method(enum category category, struct error *why);

/* Adds the methods of those of CATEGORIES that have one. */
void kernel_annotate(json_t *header, unsigned categories);
