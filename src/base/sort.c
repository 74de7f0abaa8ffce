#include "base/sort.h"

#include "base/json.h"

struct sort_key {
	double value;
	size_t index;
	json_t *item;
};

static int compare(const void *left, const void *right)
{
	const struct sort_key *a = left;
	const struct sort_key *b = right;

	if (a->value != b->value)
		return a->value < b->value ? -1 : 1;
	return a->index < b->index ? -1 : 1;
}

json_t *sort_by_member(json_t *list, const char *key, enum direction direction)
{
	size_t count = json_array_size(list);
	AUTO_FREE struct sort_key *places = calloc(count + 1, sizeof(*places));
	if (!places)
		return list;

	for (size_t i = 0; i < count; i++) {
		json_t *item = json_incref(json_array_get(list, i));

		places[i] = (struct sort_key){direction * member_number(item, key), i, item};
	}
	qsort(places, count, sizeof(*places), compare);
	for (size_t i = 0; i < count; i++)
		json_array_set_new(list, i, places[i].item);
	return list;
}
