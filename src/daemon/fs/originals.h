/*
 * What a file's pages held when the kernel got them, or last wrote them back.
 *
 * The kernel writes back whole pages, and other clients of the store may have changed a part of one
 * meanwhile. Only the original tells which bytes are the mapping's own. Past a bound on the copies,
 * a page has just a hash, which shows whether the store still holds the original.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "base/hash.h"
#include "base/util.h"

#define ORIGINALS_BOUND (128 * MIB)     /* for a mount's files together, */
#define ORIGINALS_ALLOWANCE (256 * KIB) /* but each may have this much all the same */

/* Starts as zeros. Its user locks it. */
struct originals {
	atomic_size_t *mount_bytes; /* null until it is kept */
	size_t bytes;
	struct hash_table by_index;
	SLIST_HEAD(, original_group) groups;
};

/* Does nothing if it is kept already. MOUNT_BYTES counts the copies of all files. */
int originals_keep(struct originals *originals, atomic_size_t *mount_bytes);
void originals_free(struct originals *originals);

/* The pages from START to END now hold SIZE bytes, and zeros after those. Fails with -ENOMEM. */
int originals_set(struct originals *originals, off_t start, off_t end, const char *bytes,
		  size_t size);

/* Some bytes have changed. A page that keeps others is forgotten, unless it has a copy. */
void originals_update(struct originals *originals, off_t start, const char *bytes, size_t size);
void originals_forget_from(struct originals *originals, off_t start);

/* The store's page at OFFSET has been cut short, and so no longer matches a hash. */
void originals_forget_hash(struct originals *originals, off_t offset);

enum original_state {
	ORIGINAL_UNKNOWN,
	ORIGINAL_FOUND,
	ORIGINAL_GONE, /* it has no copy, and the store's page has changed */
};

/* Fills PAGE with the original of the page at START, for which the store now has STORED. */
enum original_state originals_get(const struct originals *originals, off_t start,
				  const char *stored, char *page);
