/* What stands out in a run, in plain words. docs/reports.md has the thresholds. */
#pragma once

#include "analysis/summary.h"
#include "base/util.h"

/* REPORT has all its other keys by now. */
json_t *findings_of(const struct summary *summary, const json_t *report);

/* Returns the new finding, which the list owns. */
json_t *finding_add(json_t *findings, const char *kind, const char *advice, const char *format, ...)
	PRINTF_LIKE(4, 5);

/* stragglers.c: ranks, or hosts, that are much slower than their peers. */
void find_stragglers(const struct summary *summary, const struct intern *parties, bool serialised,
		     json_t *findings);
