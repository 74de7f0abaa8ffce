/* A row for each run of a tree, taken from that run's own report. */
#pragma once

#include <stdio.h>

#include "analysis/runs/tree.h"
#include "base/error.h"

struct run_table {
	struct run_row *rows;
	size_t count;
	json_t *events;
	json_t *skipped;
	const char *order;
};

/* The members of a row that are one value, in the order of the CSV. Null follows the last. */
extern const char *const run_columns[];

/* Whether KEY is one of those, or one of the report's own measures. */
bool run_table_can_sort(const char *key);

/* Sorts by ORDER. TABLE must start zeroed, and is to be freed even if memory runs out. */
int run_table_build(struct run_table *table, struct tree *tree, const char *order);
void run_table_free(struct run_table *table);

/* A new object, or null without memory. */
json_t *run_table_row(const struct run_table *table, size_t place);

/* table_print.c and table_page.c. They fail only without memory. */
int run_table_print(FILE *out, const struct run_table *table);
int run_table_print_json(FILE *out, const struct run_table *table);
int run_table_print_csv(FILE *out, const struct run_table *table);
int run_table_print_page(FILE *out, const struct run_table *table);
