/*
 * Sizes and patterns of reads and writes as the application made them. Lines are only roughly in
 * order, so requests are first put back in the order of their flows, and then the pieces of a
 * transfer that the kernel split are joined.
 */
#pragma once

#include "analysis/reader/entry.h"

#define SMALL_TRANSFER (1 << 20)
#define ALIGNMENT 4096

struct pattern {
	uint64_t transfers;
	uint64_t sequential; /* starts where its thread's or its handle's last one ended, or is the
				first */
	uint64_t strided;    /* skips forward as far as the last skip did */
	uint64_t random;
	uint64_t small;
	uint64_t whole_files; /* of the small: they took a file from its start in a few steps */
	uint64_t misaligned;
	uint64_t small_ns; /* in the store, without stalls */
	uint64_t misaligned_ns;
	uint64_t random_ns;
	uint64_t sizes[64]; /* up to each power of two */
};

struct file_access;

struct file_access *access_new(void);
void access_free(struct file_access *access);

/* Takes a read or a write. What the kernel sized is left out. */
void access_add(struct file_access *access, const struct entry *entry);

/* Counts what is still held back, and returns the patterns of reads and of writes. */
const struct pattern *access_finish(struct file_access *access);

/* Finishes FROM, and adds its patterns. */
void access_merge(struct file_access *into, struct file_access *from);

json_t *pattern_to_json(const struct pattern *pattern);
