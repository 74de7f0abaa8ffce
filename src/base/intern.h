/* A table of items by key, numbered in the order in which their keys were first seen. */
#pragma once

#include <stdbool.h>

#include "base/hash.h"

struct intern {
	struct hash_table by_key;
	size_t item_size;
	size_t count;
	struct intern_member **members;
	struct intern_member *latest;
};

#define INTERN_OF(type) ((struct intern){.item_size = sizeof(type)})

void intern_free(struct intern *table);

/* The key's item, which starts zeroed and never moves. Null without memory. */
void *intern_get(struct intern *table, const void *key, size_t length);

/* Each asker's latest key in one table, direct-mapped. It starts zeroed. */
struct intern_guesses {
	struct intern_member *latest[1024];
};

/* As intern_get(), but quicker where askers, such as pids, take turns and each repeats its key. */
void *intern_get_for(struct intern *table, struct intern_guesses *guesses, uint32_t asker,
		     const void *key, size_t length);

/* Null if the key is new. */
void *intern_find(struct intern *table, const void *key, size_t length);

/* Unlike the others it leaves the table as it is, so threads may ask at once. */
const void *intern_look(const struct intern *table, const void *key, size_t length);

static inline bool intern_has(const struct intern *table, const void *key, size_t length)
{
	return intern_look(table, key, length);
}

/* As intern_get(), with the key of item NUMBER of OTHER. */
void *intern_counterpart(struct intern *table, const struct intern *other, size_t number);

void *intern_at(const struct intern *table, size_t number);
size_t intern_number(const void *item);

/* The item's key, with a terminator after it. LENGTH may be null. */
const char *intern_key(const struct intern *table, const void *item, size_t *length);
