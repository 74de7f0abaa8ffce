/* What the shortcut says that it could not record. */
#pragma once

#include "analysis/reader/entry.h"

#define UNSEEN_REASONS 5 /* the last is any that a later release gives */

/* Starts as zeros. */
struct unseen_sum {
	json_t *records;
	json_t *firsts[UNSEEN_REASONS];
	int64_t counts[UNSEEN_REASONS];
};

int unseen_sum_add(struct unseen_sum *unseen, const struct entry *entry);
int unseen_sum_merge(struct unseen_sum *into, const struct unseen_sum *from);
void unseen_sum_free(struct unseen_sum *unseen);

/* Sets "unseen" and "unseen_count", and "unseen_text" if there are any. */
void unseen_sum_report(const struct unseen_sum *unseen, json_t *report);
