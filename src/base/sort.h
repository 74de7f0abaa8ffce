#pragma once

#include <jansson.h>

enum direction {
	ASCENDING = 1,
	DESCENDING = -1,
};

/* Sorts a list of objects by a number that they hold, keeping the order of equals. Returns LIST. */
json_t *sort_by_member(json_t *list, const char *key, enum direction direction);
