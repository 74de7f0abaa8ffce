/* Whether each rank, or each process that has none, waited for the store or for a CPU. */
#pragma once

#include <stdio.h>

#include "analysis/reader/entry.h"
#include "base/intern.h"

struct scheduling {
	struct intern callers;
	struct intern_guesses guesses;
};

void scheduling_init(struct scheduling *scheduling);
void scheduling_free(struct scheduling *scheduling);

/* Takes records of every type. */
int scheduling_add(struct scheduling *scheduling, const struct entry *entry);
int scheduling_merge(struct scheduling *into, const struct scheduling *from);

/* Sets "scheduling", and adds its keys to the members of "ranks". */
int scheduling_report(struct scheduling *scheduling, json_t *report);

/* Adds to each finding of a straggler what that rank waited for. */
void scheduling_explain(const json_t *report, json_t *findings);

void scheduling_print(FILE *out, const json_t *report, size_t most);
