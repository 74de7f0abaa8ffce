/* What stands out in a run, in plain words. docs/reports.md has the thresholds. */
#pragma once

#include "analysis/culprits.h"
#include "analysis/summary.h"
#include "base/util.h"

/* REPORT has all its other keys by now. */
json_t *findings_of(const struct summary *summary, const json_t *report);

/* Returns the new finding, which the list owns. */
json_t *finding_add(json_t *findings, const char *kind, const char *advice, const char *format, ...)
	PRINTF_LIKE(4, 5);

/* The time at stake, which sets the order of all that follow the stalls. */
void finding_weigh(json_t *finding, double ns);

/* A culprit's time is lost outright, and is lost without flowfs too. */
#define CULPRIT_WEIGHT 10

/* usage.c. DISTORTED says that there is a finding of overhead. */
void find_usage(const struct summary *summary, const json_t *report, const struct blame *blame,
		bool distorted);
