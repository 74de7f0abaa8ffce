/* The findings about waits that went on for too long. They come before all others. */
#pragma once

#include "analysis/summary.h"
#include "base/clock.h"

/* A request has stalled if it takes this long, and this many times what is usual. */
#define STALL_NS LONG_REQUEST_NS
#define STALL_FACTOR 50

void find_stall(const json_t *report, json_t *findings);
void find_span_timeout(const json_t *report, json_t *findings);
