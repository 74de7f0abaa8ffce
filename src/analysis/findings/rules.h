/* The rules that make findings, but for those of culprits.h. */
#pragma once

#include "analysis/findings/culprits.h"
#include "analysis/findings/finding.h"
#include "analysis/sums/summary.h"

/* stall.c: waits that went on for too long. These come before all others. */
void find_stall(const json_t *report, json_t *findings);
void find_span_timeout(const json_t *report, json_t *findings);

/* absence.c. The report's lists hold only what no missing record could overturn. */
void find_absent_ranks(const json_t *report, json_t *findings);
void find_late_ranks(const json_t *report, json_t *findings);

/* datasets.c */
void find_poor_calls(const struct summary *summary, const json_t *report, json_t *findings);

/* distortion.c. Each returns whether it made its finding. */
bool find_serialised(const struct summary *summary, const json_t *report, json_t *findings);
bool find_overhead(const struct summary *summary, const json_t *report, json_t *findings);

/* usage.c. DISTORTED says that there is a finding of overhead. */
void find_usage(const struct summary *summary, const json_t *report, const struct blame *blame,
		bool distorted);

/* servers.c. The first comes after the culprits, and takes back those that an OST explains. */
void find_slow_targets(const struct targets *targets, struct blame *blame);
void find_poor_striping(const json_t *report, json_t *findings);
