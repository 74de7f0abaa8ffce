#include "daemon/fs/held.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

bool held_reserve(struct held_locks *locks, size_t changes)
{
	return RESERVE(locks->list, locks->room, locks->count + 2 * changes);
}

/* How many held locks lie wholly before OFFSET. */
static size_t count_before(const struct held_locks *locks, uint64_t offset)
{
	size_t low = 0;
	size_t high = locks->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (locks->list[middle].span.end <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

void held_set(struct held_locks *locks, const struct held_lock *held)
{
	const struct byte_range span = held->span;
	struct held_lock *list = locks->list;
	size_t first = count_before(locks, span.start);
	size_t after = count_before(locks, span.end);
	struct held_lock fresh[3];
	size_t count = 0;

	if (first < locks->count && list[first].span.start < span.start) {
		fresh[count] = list[first];
		fresh[count++].span.end = span.start;
	}
	if (held->type != F_UNLCK)
		fresh[count++] = *held;
	if (after < locks->count && list[after].span.start < span.end) {
		fresh[count] = list[after++];
		fresh[count++].span.start = span.end;
	}
	if (count == 0 && first == after)
		return;

	memmove(list + first + count, list + after, (locks->count - after) * sizeof(*list));
	memcpy(list + first, fresh, count * sizeof(*list));
	locks->count = first + count + (locks->count - after);
}

struct held_lock held_first(const struct held_locks *locks, struct byte_range span)
{
	size_t index = count_before(locks, span.start);
	if (index == locks->count)
		return (struct held_lock){.span = span, .type = F_UNLCK};

	struct held_lock held = locks->list[index];
	if (held.span.start > span.start)
		held = (struct held_lock){.span.end = held.span.start, .type = F_UNLCK};
	held.span = (struct byte_range){span.start, MIN(held.span.end, span.end)};
	return held;
}

bool held_any_through(const struct held_locks *locks, uint64_t open_flow)
{
	for (size_t i = 0; i < locks->count; i++)
		if (locks->list[i].open_flow == open_flow)
			return true;
	return false;
}
