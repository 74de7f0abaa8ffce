/* A percentage on standard error, if that is a terminal and the work turns out to be long. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
	const char *verb;
	uint64_t total;
	uint64_t done;
	int64_t due_ns;
	bool is_wanted;
	bool is_shown;
};

/* One that starts within another shows nothing. */
struct progress progress_start(const char *verb, uint64_t total);
void progress_advance(struct progress *progress, uint64_t amount);

/* Erases it. */
void progress_end(struct progress *progress);
