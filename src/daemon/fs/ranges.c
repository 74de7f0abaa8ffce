#include "daemon/fs/ranges.h"

#include <string.h>

#include "base/util.h"

#define MOST_RELEASED 64

static int insert(struct ranges *ranges, size_t index, struct range range)
{
	struct range *list = reallocarray(ranges->list, ranges->count + 1, sizeof(*list));
	if (!list)
		return -ENOMEM;

	memmove(list + index + 1, list + index, (ranges->count++ - index) * sizeof(*list));
	list[index] = range;
	ranges->list = list;
	return 0;
}

static void erase(struct ranges *ranges, size_t index)
{
	memmove(ranges->list + index, ranges->list + index + 1,
		(--ranges->count - index) * sizeof(*ranges->list));
}

int ranges_add(struct ranges *ranges, off_t start, off_t end, const void *owner)
{
	return start < end ? insert(ranges, ranges->count, (struct range){start, end, owner, 0})
			   : 0;
}

int ranges_subtract(struct ranges *ranges, off_t start, off_t end)
{
	for (size_t i = ranges->count; start < end && i-- > 0;) {
		struct range tail = ranges->list[i];
		if (tail.end <= start || end <= tail.start)
			continue;

		tail.start = end;
		if (tail.start < tail.end && insert(ranges, i + 1, tail) < 0)
			return -ENOMEM;
		if (ranges->list[i].start < start)
			ranges->list[i].end = start;
		else
			erase(ranges, i);
	}
	return 0;
}

void ranges_release(struct ranges *ranges, const void *owner, int64_t until_ns)
{
	for (size_t i = ranges->count, released = 0; i-- > 0;) {
		struct range *range = &ranges->list[i];

		if (range->owner == owner)
			*range = (struct range){range->start, range->end, NULL, until_ns};
		if (!range->owner && ++released > MOST_RELEASED)
			erase(ranges, i);
	}
}

void ranges_free(struct ranges *ranges)
{
	free(ranges->list);
	*ranges = (struct ranges){0};
}
