#include "fs/grants.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

bool grants_reserve(struct grants *grants, size_t changes)
{
	size_t needed = grants->count + 2 * changes;
	if (needed <= grants->room)
		return true;

	struct grant *list = reallocarray(grants->list, 2 * needed, sizeof(*list));
	if (!list)
		return false;
	grants->list = list;
	grants->room = 2 * needed;
	return true;
}

/* How many grants lie wholly before OFFSET. */
static size_t count_before(const struct grants *grants, uint64_t offset)
{
	size_t low = 0;
	size_t high = grants->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (grants->list[middle].span.end <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

void grants_set(struct grants *grants, const struct grant *grant)
{
	const struct byte_range span = grant->span;
	struct grant *list = grants->list;
	size_t first = count_before(grants, span.start);
	size_t after = count_before(grants, span.end);
	struct grant fresh[3];
	size_t count = 0;

	if (first < grants->count && list[first].span.start < span.start) {
		fresh[count] = list[first];
		fresh[count++].span.end = span.start;
	}
	if (grant->type != F_UNLCK)
		fresh[count++] = *grant;
	if (after < grants->count && list[after].span.start < span.end) {
		fresh[count] = list[after++];
		fresh[count++].span.start = span.end;
	}
	if (count == 0 && first == after)
		return;

	memmove(list + first + count, list + after, (grants->count - after) * sizeof(*list));
	memcpy(list + first, fresh, count * sizeof(*list));
	grants->count = first + count + (grants->count - after);
}

struct grant grants_first(const struct grants *grants, struct byte_range span)
{
	size_t index = count_before(grants, span.start);
	if (index == grants->count)
		return (struct grant){.span = span, .type = F_UNLCK};

	struct grant grant = grants->list[index];
	if (grant.span.start > span.start)
		grant = (struct grant){.span.end = grant.span.start, .type = F_UNLCK};
	grant.span = (struct byte_range){span.start, MIN(grant.span.end, span.end)};
	return grant;
}

bool grants_any_through(const struct grants *grants, uint64_t open_flow)
{
	for (size_t i = 0; i < grants->count; i++)
		if (grants->list[i].open_flow == open_flow)
			return true;
	return false;
}
