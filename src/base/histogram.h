/* Durations in a fixed space, with percentiles that are within 0.4% of the exact ones. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#define HISTOGRAM_BITS 7 /* each power of two has 128 buckets */
#define HISTOGRAM_OCTAVE (1 << HISTOGRAM_BITS)
#define HISTOGRAM_BUCKETS ((64 - HISTOGRAM_BITS) * HISTOGRAM_OCTAVE)

struct histogram {
	uint64_t count;
	int64_t min;
	int64_t max;
	uint64_t buckets[HISTOGRAM_BUCKETS];
};

/* Also a cheap logarithm: it rises by HISTOGRAM_OCTAVE when VALUE (not negative) doubles. */
static inline unsigned histogram_bucket(int64_t value)
{
	if (value < HISTOGRAM_OCTAVE)
		return (unsigned)value;

	unsigned shift = 63 - HISTOGRAM_BITS - __builtin_clzll(value);
	return shift * HISTOGRAM_OCTAVE + (unsigned)(value >> shift);
}

int64_t histogram_middle(unsigned bucket);

/* A trace's sums join so many buckets, which leaves 8 to a power of two and an error of 6.25%. */
#define HISTOGRAM_COARSE 16

void histogram_add(struct histogram *histogram, int64_t value);
void histogram_add_many(struct histogram *histogram, int64_t value, uint64_t count);
void histogram_merge(struct histogram *into, const struct histogram *from);

/* The smallest value that PERCENT of all are at most. */
int64_t histogram_percentile(const struct histogram *histogram, unsigned percent);

/* [{below_ns, count}], by powers of two. */
json_t *histogram_to_json(const struct histogram *histogram);
