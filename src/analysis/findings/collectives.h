/* The rank that never came to a collective, or came late. */
#pragma once

#include "analysis/sums/summary.h"

/*
 * Sets "stuck_collectives" and "late_collectives", and takes the waits for other ranks off the
 * processes' time in libraries. Reads the set again if a collective took long.
 */
int collectives_report(struct summary *summary, struct traces *traces, json_t *report,
		       struct error *error);
