/* What the parts of the report's text share. */
#pragma once

#include <stdio.h>

#include "base/json.h"
#include "base/util.h"
#include "base/words.h"

struct sheet {
	FILE *out;
	const json_t *report;
	size_t most; /* rows in a list */
	bool brief;
	bool all; /* even what says little */
};

static inline struct units_text time_of(const json_t *object, const char *key)
{
	return words_duration(member_number(object, key));
}

static inline struct units_text size_of(const json_t *object, const char *key)
{
	return units_size(member_integer(object, key));
}

static inline double percent(double part, double whole)
{
	return whole > 0 ? 100 * part / whole : 0;
}

static inline const json_t *part(const struct sheet *sheet, const char *key)
{
	return json_object_get(sheet->report, key);
}

/* Prints the first rows of LIST, and how many of TOTAL are left out. */
static inline void print_rows(const struct sheet *sheet, const json_t *list, int64_t total,
			      void (*print_row)(const struct sheet *, const json_t *))
{
	size_t shown = MIN(json_array_size(list), sheet->most);

	for (size_t i = 0; i < shown; i++)
		print_row(sheet, json_array_get(list, i));
	if (total > (int64_t)shown)
		fprintf(sheet->out, "  and %lld more\n", (long long)(total - (int64_t)shown));
}

static inline bool is_partial(const struct sheet *sheet)
{
	return json_array_size(part(sheet, "partial")) > 0;
}

bool has_failed_run(const struct sheet *sheet);

/* The runs that FAILED, or else the others. */
void print_runs(const struct sheet *sheet, bool failed);
void print_trouble(const struct sheet *sheet);
