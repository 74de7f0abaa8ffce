/* Hangs that several runs met at the same time on one store. */
#pragma once

#include <jansson.h>

#include "base/intern.h"

struct events {
	struct intern stores; /* on which anything hung */
	struct intern hangs;
};

void events_init(struct events *events);
void events_free(struct events *events);

/* Notes the incidents of REPORT, which is that of the run with this NUMBER. */
int events_add(struct events *events, const json_t *report, size_t number);

/* The events, oldest first. In their "runs", each number N has become PLACES[N]. Null without
 * memory. */
json_t *events_list(struct events *events, const size_t *places);

/* "2026-12-26T08:52:21+01:00", in this host's zone. */
json_t *local_time_json(int64_t time_us);
