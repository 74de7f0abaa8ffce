/* The frame of a Trace Event file: named processes and threads, and each mount's counters. */
#pragma once

#include "analysis/export/timeline.h"

/* Real pids repeat from host to host, and a tid that equals a pid means a main thread. */
static inline size_t track_pid(const struct process *process)
{
	return intern_number(process) + 1;
}

static inline size_t track_tid(const struct export_timeline *timeline, size_t lane)
{
	return timeline->processes.count + lane + 1;
}

/* Writes a member that holds NS as microseconds, after a comma. */
void track_write_time(FILE *out, const char *key, int64_t ns);

/* Both put a comma before each event. */
int tracks_write_names(FILE *out, struct export_timeline *timeline);
int tracks_write_counters(FILE *out, struct export_timeline *timeline);
