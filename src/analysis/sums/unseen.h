/* What the shortcut says that it could not record. */
#pragma once

#include "analysis/reader/entry.h"

#define UNSEEN_REASONS 5 /* the last is any that a later release gives */

/* Starts as zeros. */
struct unseen {
	json_t *records;
	json_t *firsts[UNSEEN_REASONS];
	int64_t counts[UNSEEN_REASONS];
};

int unseen_add(struct unseen *unseen, const struct entry *entry);
int unseen_merge(struct unseen *into, const struct unseen *from);
void unseen_free(struct unseen *unseen);

/* Sets "unseen" and "unseen_count", and "unseen_text" if there are any. */
void unseen_report(const struct unseen *unseen, json_t *report);
