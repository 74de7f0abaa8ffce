#include "analysis/sums/extents.h"

#include <string.h>

#include "base/util.h"

#define MOST_RANGES 16

void extents_free(struct extents *extents)
{
	free(extents->ranges);
}

static void close_narrowest_gap(struct extents *extents)
{
	struct byte_range *ranges = extents->ranges;
	size_t best = 1;

	for (size_t i = 2; i < extents->count; i++)
		if (ranges[i].start - ranges[i - 1].end < ranges[best].start - ranges[best - 1].end)
			best = i;
	ranges[best].start = ranges[best - 1].start;
	memmove(ranges + best - 1, ranges + best, (extents->count-- - best) * sizeof(*ranges));
	extents->is_rough = true;
}

static void join(struct byte_range *into, struct byte_range from)
{
	into->start = MIN(into->start, from.start);
	into->end = MAX(into->end, from.end);
}

static void insert(struct extents *extents, struct byte_range range)
{
	struct byte_range *ranges = extents->ranges;
	size_t first = 0;

	while (first < extents->count && ranges[first].end < range.start)
		first++;

	size_t after = first;
	while (after < extents->count && ranges[after].start <= range.end)
		join(&range, ranges[after++]);
	if (after != first + 1)
		memmove(ranges + first + 1, ranges + after,
			(extents->count - after) * sizeof(*ranges));
	ranges[first] = range;
	extents->count = (uint8_t)(extents->count + first + 1 - after);
	if (extents->count > MOST_RANGES)
		close_narrowest_gap(extents);
}

int extents_add(struct extents *extents, struct byte_range range)
{
	struct byte_range *only = &extents->only;

	if (!extents->ranges) {
		if (extents->count == 0)
			*only = range;
		extents->count = 1;
		if (range.start <= only->end && range.end >= only->start) {
			join(only, range);
			return 0;
		}
		extents->ranges = malloc((MOST_RANGES + 1) * sizeof(range));
		if (!extents->ranges)
			return -ENOMEM;
		extents->ranges[0] = *only;
	}
	insert(extents, range);
	return 0;
}

static const struct byte_range *ranges_of(const struct extents *extents)
{
	return extents->ranges ?: &extents->only;
}

int extents_merge(struct extents *into, const struct extents *from)
{
	into->is_rough |= from->is_rough;
	for (size_t i = 0; i < from->count; i++)
		if (extents_add(into, ranges_of(from)[i]) < 0)
			return -ENOMEM;
	return 0;
}

uint64_t extents_bytes(const struct extents *extents)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < extents->count; i++)
		bytes += ranges_of(extents)[i].end - ranges_of(extents)[i].start;
	return bytes;
}
