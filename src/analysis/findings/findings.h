/* What stands out in a run, in plain words. docs/reports.md has the main thresholds. */
#pragma once

#include "analysis/sums/summary.h"

/* REPORT has all its other keys by now. */
json_t *findings_of(const struct summary *summary, const json_t *report);
