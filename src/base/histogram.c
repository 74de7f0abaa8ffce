#include "base/histogram.h"

#include "base/util.h"

void histogram_add_many(struct histogram *histogram, int64_t value, uint64_t count)
{
	histogram->min = histogram->count ? MIN(histogram->min, value) : value;
	histogram->max = MAX(histogram->max, value);
	histogram->count += count;
	histogram->buckets[histogram_bucket(value)] += count;
}

void histogram_add(struct histogram *histogram, int64_t value)
{
	histogram_add_many(histogram, value, 1);
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
	if (from->count == 0)
		return;
	into->min = into->count ? MIN(into->min, from->min) : from->min;
	into->max = MAX(into->max, from->max);
	into->count += from->count;
	for (unsigned i = histogram_bucket(from->min); i <= histogram_bucket(from->max); i++)
		into->buckets[i] += from->buckets[i];
}

int64_t histogram_middle(unsigned bucket)
{
	if (bucket < 2 * HISTOGRAM_OCTAVE)
		return bucket;

	unsigned shift = bucket / HISTOGRAM_OCTAVE - 1;
	int64_t start = (int64_t)(HISTOGRAM_OCTAVE + bucket % HISTOGRAM_OCTAVE) << shift;
	return start + (INT64_C(1) << (shift - 1));
}

int64_t histogram_percentile(const struct histogram *histogram, unsigned percent)
{
	uint64_t rank = howmany(histogram->count * percent, 100);
	uint64_t seen = 0;

	if (rank >= histogram->count)
		return histogram->max;
	for (unsigned bucket = histogram_bucket(histogram->min);; bucket++) {
		seen += histogram->buckets[bucket];
		if (seen >= rank)
			return MIN(MAX(histogram_middle(bucket), histogram->min), histogram->max);
	}
}

json_t *histogram_to_json(const struct histogram *histogram)
{
	json_t *list = json_array();
	unsigned last = histogram_bucket(histogram->max) / HISTOGRAM_OCTAVE;

	for (unsigned octave = histogram_bucket(histogram->min) / HISTOGRAM_OCTAVE; octave <= last;
	     octave++) {
		uint64_t count = 0;

		for (unsigned i = 0; i < HISTOGRAM_OCTAVE; i++)
			count += histogram->buckets[octave * HISTOGRAM_OCTAVE + i];
		json_array_append_new(list,
				      json_pack("{s:I,s:I}", "below_ns",
						(json_int_t)1 << MIN(octave + HISTOGRAM_BITS, 62),
						"count", (json_int_t)count));
	}
	return list;
}
