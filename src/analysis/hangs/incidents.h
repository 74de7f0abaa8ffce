/* One incident for each hang, from whatever records it left on however many hosts. */
#pragma once

#include "analysis/sums/layouts.h"
#include "analysis/sums/trouble.h"

/* Sets "incidents" and "incident_count". REPORT has its totals and "ops" by now. */
int incidents_report(struct trouble *trouble, const struct layouts *layouts, json_t *report);

/* A new list of the MOST gravest of INCIDENTS, in their order. */
json_t *incidents_gravest(const json_t *incidents, size_t most);
