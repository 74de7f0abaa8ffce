/* A list of warnings that stays short, however much is wrong. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/util.h"

#define WARNINGS_PER_KIND 10

enum warning_kind {
	WARNING_DAMAGED,
	WARNING_TORN,
	WARNING_NO_HEADER,
	WARNING_NO_FOOTER,
	WARNING_DUPLICATE,
	WARNING_MISSING_RANKS,
	WARNING_MIXED_JOBS,
	WARNING_CLOCK,
	WARNING_KIND_COUNT,
};

/* Starts zeroed. */
struct warnings {
	bool lacks_host; /* that is what some missing ranks look like */
	uint64_t counts[WARNING_KIND_COUNT];
	char *texts[WARNING_KIND_COUNT][WARNINGS_PER_KIND];
};

void warnings_add(struct warnings *warnings, enum warning_kind kind, const char *format, ...)
	PRINTF_LIKE(3, 4);
void warnings_merge(struct warnings *into, const struct warnings *from);
void warnings_clear(struct warnings *warnings);

/* Appends objects with "kind" and "text". One more for each kind counts those left out. */
void warnings_list(const struct warnings *warnings, json_t *list);
