#include "analysis/reader/starts.h"

#include <string.h>

#include "base/util.h"

/* The list doubles whenever its length is a power of two. */
void starts_add(struct starts *starts, off_t first, struct start start)
{
	if (!(starts->count & (starts->count - 1))) {
		void *list = reallocarray(starts->list, MAX(2 * starts->count, 2), sizeof(start));

		if (!list)
			return;
		starts->list = list;
	}
	if (starts->count == 0)
		starts->list[starts->count++] = (struct start){.offset = first};
	starts->list[starts->count++] = start;
}

static size_t last_up_to(const struct starts *starts, uint32_t section)
{
	size_t low = 0;

	for (size_t high = starts->count; high - low > 1;) {
		size_t middle = (low + high) / 2;

		*(starts->list[middle].section <= section ? &low : &high) = middle;
	}
	return low;
}

bool starts_next_range(const struct starts *starts, uint32_t number, const struct intern *wanted,
		       struct range *range)
{
	bool is_found = false;

	for (; range->next_wanted < wanted->count; range->next_wanted++) {
		const void *item = intern_at(wanted, range->next_wanted);
		uint64_t id;

		memcpy(&id, intern_key(wanted, item, NULL), sizeof(id));
		if (id >> 32 != number)
			continue;

		size_t place = last_up_to(starts, (uint32_t)id);
		if (is_found && place > range->end)
			break;
		if (!is_found)
			range->first = place;
		range->end = place + 1;
		is_found = true;
	}
	return is_found;
}
