#include "base/hash.h"

#include <string.h>

#include "base/util.h"

#define INITIAL_BUCKETS 64

int hash_init(struct hash_table *table)
{
	*table = (struct hash_table){.mask = INITIAL_BUCKETS - 1};
	table->buckets = calloc(INITIAL_BUCKETS, sizeof(void *));
	return table->buckets ? 0 : -ENOMEM;
}

void hash_destroy(struct hash_table *table)
{
	free(table->buckets);
	table->buckets = NULL;
}

static void push(struct hash_link **bucket, struct hash_link *link)
{
	link->next = *bucket;
	*bucket = link;
}

static void grow(struct hash_table *table)
{
	size_t mask = table->mask * 2 + 1;
	struct hash_link **buckets = calloc(mask + 1, sizeof(void *));
	if (!buckets)
		return;

	for (size_t i = 0; i <= table->mask; i++) {
		while (table->buckets[i]) {
			struct hash_link *link = table->buckets[i];

			table->buckets[i] = link->next;
			push(&buckets[link->hash & mask], link);
		}
	}
	free(table->buckets);
	table->buckets = buckets;
	table->mask = mask;
}

void hash_insert(struct hash_table *table, struct hash_link *link, uint64_t hash)
{
	if (table->count++ > table->mask)
		grow(table);
	link->hash = hash;
	push(&table->buckets[hash & table->mask], link);
}

void hash_remove(struct hash_table *table, struct hash_link *link)
{
	struct hash_link **at = &table->buckets[link->hash & table->mask];

	while (*at != link)
		at = &(*at)->next;
	*at = link->next;
	table->count--;
}

static struct hash_link *skip_to(struct hash_link *link, uint64_t hash)
{
	while (link && link->hash != hash)
		link = link->next;
	return link;
}

struct hash_link *hash_first(const struct hash_table *table, uint64_t hash)
{
	return skip_to(table->buckets[hash & table->mask], hash);
}

struct hash_link *hash_next(const struct hash_link *link)
{
	return skip_to(link->next, link->hash);
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t length)
{
	const char *at = bytes;
	uint64_t hash = hash_mix(seed, length);
	uint64_t word;

	for (; length >= sizeof(word); at += sizeof(word), length -= sizeof(word)) {
		memcpy(&word, at, sizeof(word));
		hash = hash_mix(hash, word);
	}
	for (word = 0; length--;)
		word = word << 8 | (unsigned char)at[length];
	return hash_mix(hash, word);
}
