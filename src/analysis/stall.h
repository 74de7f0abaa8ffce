/* The findings about waits that went on for too long. They come before all others. */
#pragma once

#include "analysis/summary.h"
#include "base/clock.h"

/* A request has stalled if it takes this long, and this many times what is usual. */
#define STALL_NS NS_PER_S
#define STALL_FACTOR 50

void find_stall(const struct summary *summary, const json_t *report, json_t *findings);
void find_span_timeout(const json_t *report, json_t *findings);
