#include "base/intern.h"

#include <string.h>

#include "base/util.h"

#define WORD sizeof(uint64_t)
#define SHORT_KEY (2 * WORD)

struct intern_member {
	struct hash_link link;
	uint32_t number;
	uint32_t length;
	char item[]; /* and after it the key */
};

void intern_free(struct intern *table)
{
	for (size_t i = 0; i < table->count; i++)
		free(table->members[i]);
	free(table->members);
	hash_destroy(&table->by_key);
	*table = (struct intern){.item_size = table->item_size};
}

/* Keys are short and often just stored, and memcmp()'s wide loads have to wait for such stores. */
static inline bool are_equal(const char *left, const char *right, size_t length)
{
	if (length > SHORT_KEY)
		return memcmp(left, right, length) == 0;
	for (; length >= WORD; left += WORD, right += WORD, length -= WORD)
		if (memcmp(left, right, WORD) != 0)
			return false;
	while (length-- > 0)
		if (*left++ != *right++)
			return false;
	return true;
}

static inline bool has_key(const struct intern *table, const struct intern_member *member,
			   const void *key, size_t length)
{
	return member->length == length && are_equal(member->item + table->item_size, key, length);
}

void *intern_find(struct intern *table, const void *key, size_t length)
{
	if (!table->latest)
		return NULL;
	if (has_key(table, table->latest, key, length))
		return table->latest->item;

	for (struct hash_link *at = hash_first(&table->by_key, hash_bytes(0, key, length)); at;
	     at = hash_next(at)) {
		struct intern_member *member = CONTAINER_OF(at, struct intern_member, link);

		if (has_key(table, member, key, length)) {
			table->latest = member;
			return member->item;
		}
	}
	return NULL;
}

const void *intern_look(const struct intern *table, const void *key, size_t length)
{
	struct intern head = *table;

	return intern_find(&head, key, length);
}

/* The list doubles whenever its length is a power of two. */
static int make_room(struct intern *table)
{
	if (!table->by_key.buckets && hash_init(&table->by_key) < 0)
		return -ENOMEM;
	if (table->count & (table->count - 1))
		return 0;

	void *members = reallocarray(table->members, MAX(2 * table->count, 1), sizeof(void *));
	if (!members)
		return -ENOMEM;
	table->members = members;
	return 0;
}

void *intern_get(struct intern *table, const void *key, size_t length)
{
	void *item = intern_find(table, key, length);
	if (item || make_room(table) < 0)
		return item;

	struct intern_member *member = calloc(1, sizeof(*member) + table->item_size + length + 1);
	if (!member)
		return NULL;
	member->number = (uint32_t)table->count;
	member->length = (uint32_t)length;
	memcpy(member->item + table->item_size, key, length);
	hash_insert(&table->by_key, &member->link, hash_bytes(0, key, length));
	table->latest = table->members[table->count++] = member;
	return member->item;
}

void *intern_get_for(struct intern *table, struct intern_guesses *guesses, uint32_t asker,
		     const void *key, size_t length)
{
	struct intern_member **latest = &guesses->latest[asker % COUNT_OF(guesses->latest)];

	if (*latest && has_key(table, *latest, key, length))
		return (*latest)->item;

	void *item = intern_get(table, key, length);
	*latest = table->latest;
	return item;
}

void *intern_counterpart(struct intern *table, const struct intern *other, size_t number)
{
	const struct intern_member *member = other->members[number];

	return intern_get(table, member->item + other->item_size, member->length);
}

void *intern_at(const struct intern *table, size_t number)
{
	return table->members[number]->item;
}

size_t intern_number(const void *item)
{
	return CONTAINER_OF(item, struct intern_member, item)->number;
}

const char *intern_key(const struct intern *table, const void *item, size_t *length)
{
	if (length)
		*length = CONTAINER_OF(item, struct intern_member, item)->length;
	return (const char *)item + table->item_size;
}
