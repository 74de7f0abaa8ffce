/* Findings about how the program uses the store, with advice for the command that does so. */
#pragma once

#include "analysis/findings/culprits.h"
#include "analysis/sums/summary.h"

/* DISTORTED says that there is a finding of overhead. */
void find_usage(const struct summary *summary, const json_t *report, const struct blame *blame,
		bool distorted);
