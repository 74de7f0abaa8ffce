#include "analysis/sums/tallies.h"

const char *const sort_names[SORT_COUNT] = {"time", "bytes", "requests"};

json_t *tally_put(json_t *object, const struct tally *totals)
{
	json_object_set_new(object, "requests", amount_json(totals->requests));
	json_object_set_new(object, "bytes_read", amount_json(totals->bytes_read));
	json_object_set_new(object, "bytes_written", amount_json(totals->bytes_written));
	json_object_set_new(object, "dur_ns", whole_json(totals->dur_ns));
	json_object_set_new(object, "data_ns", whole_json(totals->data_ns));
	json_object_set_new(object, "sync_ns", whole_json(totals->sync_ns));
	json_object_set_new(object, "meta_ns", whole_json(totals->meta_ns));
	return object;
}

static double measure_of(const struct tally *totals, enum sort_measure measure)
{
	if (measure == SORT_BYTES)
		return (double)totals->bytes_read + (double)totals->bytes_written;
	return measure == SORT_REQUESTS ? (double)totals->requests : totals->dur_ns;
}

static int by_measure(const void *left, const void *right, void *context)
{
	const struct tally *a = *(const struct tally *const *)left;
	const struct tally *b = *(const struct tally *const *)right;
	enum sort_measure measure = *(const enum sort_measure *)context;

	return COMPARE(measure_of(b, measure), measure_of(a, measure))
		       ?: COMPARE(b->dur_ns, a->dur_ns)
		       ?: COMPARE(intern_number(a), intern_number(b));
}

void **tallies_sorted(const struct intern *table, enum sort_measure measure)
{
	void **items = calloc(table->count + 1, sizeof(void *));
	size_t count = 0;

	if (!items)
		return NULL;
	for (size_t i = 0; i < table->count; i++) {
		struct tally *totals = intern_at(table, i);

		if (totals->requests > 0 || totals->dur_ns > 0)
			items[count++] = totals;
	}
	qsort_r(items, count, sizeof(void *), by_measure, &measure);
	return items;
}

int tallies_report(const struct intern *table, enum sort_measure measure, size_t most,
		   json_t *(*describe)(const void *context, const void *item), const void *context,
		   json_t *report, const char *key, const char *count_key)
{
	AUTO_FREE void **sorted = tallies_sorted(table, measure);
	json_t *list = json_array();
	size_t count = 0;

	if (json_object_set_new(report, key, list) < 0 || !sorted)
		return -ENOMEM;
	for (; sorted[count]; count++)
		if (count < most)
			json_array_append_new(list, describe(context, sorted[count]));
	return count_key && json_object_set_new(report, count_key, amount_json(count)) < 0 ? -ENOMEM
											   : 0;
}
