#pragma once

#include <jansson.h>

enum direction {
	ASCENDING = 1,
	DESCENDING = -1,
};

/* Sorts a list of objects by a number that they hold, keeping the order of equals. Returns LIST. */
json_t *sort_by_member(json_t *list, const char *key, enum direction direction);

static inline json_t *sort_keep_first(json_t *list, size_t most)
{
	while (json_array_size(list) > most)
		json_array_remove(list, json_array_size(list) - 1);
	return list;
}
