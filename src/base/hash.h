/* A chained hash table whose links are part of its members. Comparing keys is the user's job. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

struct hash_link {
	struct hash_link *next;
	uint64_t hash;
};

struct hash_table {
	struct hash_link **buckets;
	size_t mask;
	size_t count;
};

int hash_init(struct hash_table *table);
void hash_destroy(struct hash_table *table);

/* Cannot fail: without memory to grow, the chains get longer. */
void hash_insert(struct hash_table *table, struct hash_link *link, uint64_t hash);
void hash_remove(struct hash_table *table, struct hash_link *link);

/* The first member with this hash, and those after it. */
struct hash_link *hash_first(const struct hash_table *table, uint64_t hash);
struct hash_link *hash_next(const struct hash_link *link);

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t length);

static inline uint64_t hash_mix(uint64_t seed, uint64_t value)
{
	uint64_t x = (seed ^ value) * UINT64_C(0x9e3779b97f4a7c15);

	x ^= x >> 32;
	x *= UINT64_C(0xd6e8feb86659fd93);
	return x ^ (x >> 32);
}
