/* The findings that flowfs itself has changed the job's timings. */
#pragma once

#include "analysis/sums/summary.h"

/* Adds the findings "overhead" and "serialised". Returns whether there was the first. */
bool find_overhead(const struct summary *summary, const json_t *report, json_t *findings);
