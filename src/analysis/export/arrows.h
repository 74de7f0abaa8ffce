/* The arrows along a program's links, and from page faults to the reads that they caused. */
#pragma once

#include "analysis/export/timeline.h"

/* Comes after the record's placement was added. */
int arrows_note(struct export_timeline *timeline, const struct entry *entry);

/* NAME lasts as long as the timeline. */
typedef void arrow_visitor(void *context, const char *category, const char *name,
			   const struct slice *from, const struct slice *to);

/* Once the slices are settled. Each arrow leads to a slice that starts later. */
void arrows_visit(struct export_timeline *timeline, arrow_visitor *visit, void *context);
