/* Amounts over time, and the short form in which the page holds them. */
#include <inttypes.h>

#include "analysis/page/page_parts.h"

/* Adds AMOUNT to each of the steps from FIRST up to END. */
static void raise_steps(uint64_t *series, size_t first, size_t end, uint64_t amount)
{
	series[first] += amount;
	series[end] -= amount;
}

void series_add(uint64_t *series, size_t columns, double at, uint64_t amount)
{
	size_t column = page_column(at, columns);

	raise_steps(series, column, column + 1, amount);
}

void series_spread(uint64_t *series, size_t columns, struct interval interval, uint64_t amount)
{
	size_t first = page_column(interval.from, columns),
	       last = page_column(interval.to, columns);

	amount = MIN(amount, (uint64_t)FIELD_EXACT_MAX);
	if (first < last) {
		double from = interval.from * (double)columns, to = interval.to * (double)columns;
		double each = (double)amount / (to - from);
		uint64_t head = MIN((uint64_t)(each * ((double)first + 1 - from)), amount);
		size_t between = last - first - 1;
		uint64_t body = between ? MIN((uint64_t)each, (amount - head) / between) : 0;

		raise_steps(series, first, first + 1, head);
		raise_steps(series, first + 1, last, body);
		amount -= head + (body * between);
	}
	raise_steps(series, last, last + 1, amount);
}

json_t *series_json(const uint64_t *series, size_t columns, size_t joined)
{
	struct runs runs;
	uint64_t amount = 0;

	runs_begin(&runs);
	for (size_t column = 0; column < columns;) {
		uint64_t sum = 0;

		for (size_t end = column + joined; column < end; column++) {
			amount += series[column];
			sum += amount;
		}
		runs_add(&runs, MIN(sum, (uint64_t)FIELD_EXACT_MAX), 1);
	}
	return runs_end(&runs);
}

void runs_begin(struct runs *runs)
{
	*runs = (struct runs){0};
	runs->out = open_memstream(&runs->text, &runs->length);
}

static void print_run(struct runs *runs)
{
	if (runs->out && runs->count > 0)
		fprintf(runs->out, ",%" PRIu64, runs->last);
	if (runs->out && runs->count > 1)
		fprintf(runs->out, ",-%zu", runs->count - 1);
	runs->count = 0;
}

void runs_add(struct runs *runs, uint64_t value, size_t count)
{
	if (value != runs->last)
		print_run(runs);
	runs->last = value;
	runs->count += count;
}

json_t *runs_end(struct runs *runs)
{
	print_run(runs);
	if (!runs->out)
		return NULL;

	json_t *string = fclose(runs->out) == 0 ? json_string(runs->text + !!runs->length) : NULL;

	free(runs->text);
	return string;
}

json_t *page_finest(json_t *(*make)(const void *chart, size_t joined), const void *chart,
		    size_t columns, size_t room)
{
	for (size_t joined = 1;; joined *= 2) {
		json_t *json = make(chart, joined);

		if (!json || columns / joined <= PAGE_FEWEST_COLUMNS ||
		    (size_t)page_print_json(NULL, json) <= room)
			return json;
		json_decref(json);
	}
}
