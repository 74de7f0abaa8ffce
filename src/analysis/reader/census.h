/* Whether a set is all of one run: every rank, one job, and clocks that agree. */
#pragma once

#include "analysis/reader/outline.h"
#include "analysis/reader/warnings.h"

/* AHEAD_US has the clock offsets in force, by host. It may be null. */
int census_take(const struct outline *outline, const json_t *ahead_us, struct warnings *warnings);
