/* Which records a command looks at. Those about a trace as a whole, and marks, always pass. */
#pragma once

#include "analysis/reader/entry.h"
#include "base/error.h"
#include "base/intern.h"

struct filter;

struct filter *filter_new(void);
void filter_free(struct filter *filter);

/*
 * Adds a condition. One given twice is a choice; different ones must all hold.
 *
 *   from, to  a time since the start of the set, such as 1.5s
 *   op        operations or categories, with commas
 *   rank      numbers and ranges: 0,4-7
 *   pid       the same
 *   comm      a command's name, or a glob; commands_find() must follow
 *   path      a glob; one without a slash is tried on the last component too
 *   host      a glob
 *   flow      numbers, with commas
 *   span      a span's name, or a glob; within_find() must follow
 */
int filter_add(struct filter *filter, const char *name, const char *value, struct error *error);

bool filter_is_empty(const struct filter *filter);
bool filter_has_flow(const struct filter *filter);
bool filter_passes(const struct filter *filter, const struct entry *entry, int64_t origin_us);

/* Says in REPORT's "partial" what it leaves out. */
void filter_tell_part(const struct filter *filter, json_t *report);

/* Cuts a span or a thread's stretch that has passed to the time between "from" and "to". */
void filter_clip(const struct filter *filter, struct entry *entry, int64_t origin_us);

/* For within_find(): the set of flows that it fills, or null if no span is named. */
struct intern *filter_within(struct filter *filter);
bool filter_names_span(const struct filter *filter, const char *name);

/* The same for commands_find(). */
struct commands *filter_commands(struct filter *filter);
bool filter_names_command(const struct filter *filter, const char *name);

/* A spread record is of all callers and files, and of a whole stretch. FILTER may be null. */
bool filter_keeps_spreads(const struct filter *filter);
