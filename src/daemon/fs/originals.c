#include "daemon/fs/originals.h"

#include <string.h>

#define GROUP_PAGES 64

struct original {
	char *copy;
	uint64_t hash; /* without a copy: UNKNOWN, ZEROS, or that of its bytes */
};

enum {
	UNKNOWN,
	ZEROS, /* as most pages of a new file are; they need no copy */
};

struct original_group {
	struct hash_link link; /* hash_mix() gives no two indexes the same hash */
	SLIST_ENTRY(original_group) next;
	off_t start;
	struct original pages[GROUP_PAGES];
};

static size_t page_size(void)
{
	return (size_t)getpagesize();
}

static uint64_t group_hash(off_t offset)
{
	return hash_mix(0, offset / page_size() / GROUP_PAGES);
}

static struct original *find(const struct originals *originals, off_t offset)
{
	struct hash_link *link = originals->mount_bytes
					 ? hash_first(&originals->by_index, group_hash(offset))
					 : NULL;

	return link ? &CONTAINER_OF(link, struct original_group, link)
			       ->pages[offset / page_size() % GROUP_PAGES]
		    : NULL;
}

static struct original *obtain(struct originals *originals, off_t offset)
{
	struct original *original = find(originals, offset);
	struct original_group *group = original ? NULL : calloc(1, sizeof(*group));
	if (!group)
		return original;

	group->start = offset - (off_t)(offset % (page_size() * GROUP_PAGES));
	hash_insert(&originals->by_index, &group->link, group_hash(offset));
	SLIST_INSERT_HEAD(&originals->groups, group, next);
	return find(originals, offset);
}

static void forget(struct originals *originals, struct original *original)
{
	if (original->copy) {
		free(original->copy);
		originals->bytes -= page_size();
		*originals->mount_bytes -= page_size();
	}
	*original = (struct original){0};
}

/* Of a page that begins with these bytes, and has zeros after them. */
static uint64_t page_hash(const char *bytes, size_t size)
{
	while (size > 0 && bytes[size - 1] == 0)
		size--;
	return MAX(hash_bytes(0, bytes, size), ZEROS + 1);
}

static void set_page(struct originals *originals, struct original *original, const char *bytes,
		     size_t size)
{
	if (size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0)) {
		forget(originals, original);
		original->hash = ZEROS;
		return;
	}

	bool has_room =
		*originals->mount_bytes < ORIGINALS_BOUND || originals->bytes < ORIGINALS_ALLOWANCE;
	if (!original->copy && has_room && (original->copy = malloc(page_size()))) {
		originals->bytes += page_size();
		*originals->mount_bytes += page_size();
	}
	if (original->copy)
		memset(mempcpy(original->copy, bytes, size), 0, page_size() - size);
	else
		original->hash = page_hash(bytes, size);
}

int originals_keep(struct originals *originals, atomic_size_t *mount_bytes)
{
	if (!originals->mount_bytes && hash_init(&originals->by_index) < 0)
		return -ENOMEM;
	originals->mount_bytes = mount_bytes;
	return 0;
}

void originals_free(struct originals *originals)
{
	originals_forget_from(originals, 0);
	for (struct original_group *group; (group = SLIST_FIRST(&originals->groups));) {
		SLIST_REMOVE_HEAD(&originals->groups, next);
		free(group);
	}
	if (originals->mount_bytes)
		hash_destroy(&originals->by_index);
}

int originals_set(struct originals *originals, off_t start, off_t end, const char *bytes,
		  size_t size)
{
	for (size_t at = 0; originals->mount_bytes && at < (size_t)(end - start);
	     at += page_size()) {
		struct original *original = obtain(originals, start + (off_t)at);
		if (!original)
			return -ENOMEM;

		size_t skipped = MIN(at, size);
		set_page(originals, original, bytes + skipped, MIN(size - skipped, page_size()));
	}
	return 0;
}

void originals_update(struct originals *originals, off_t start, const char *bytes, size_t size)
{
	for (size_t at = 0, part; originals->mount_bytes && at < size; at += part) {
		struct original *original = obtain(originals, start + (off_t)at);
		size_t within = (start + at) % page_size();

		part = MIN(size - at, page_size() - within);
		if (!original)
			continue;
		if (original->copy)
			memcpy(original->copy + within, bytes + at, part);
		else if (part == page_size() || (within == 0 && original->hash == ZEROS))
			set_page(originals, original, bytes + at, part);
		else
			forget(originals, original);
	}
}

void originals_forget_from(struct originals *originals, off_t start)
{
	struct original_group *group;

	SLIST_FOREACH(group, &originals->groups, next)
	for (size_t i = 0; i < GROUP_PAGES; i++)
		if (group->start + (off_t)(i * page_size()) > start - (off_t)page_size())
			forget(originals, &group->pages[i]);
}

void originals_forget_hash(struct originals *originals, off_t offset)
{
	struct original *original = find(originals, offset);

	if (original && !original->copy && original->hash != ZEROS)
		forget(originals, original);
}

enum original_state originals_get(const struct originals *originals, off_t start,
				  const char *stored, char *page)
{
	const struct original *original = find(originals, start);

	if (!original || (!original->copy && original->hash == UNKNOWN))
		return ORIGINAL_UNKNOWN;
	if (original->copy)
		memcpy(page, original->copy, page_size());
	else if (original->hash == ZEROS)
		memset(page, 0, page_size());
	else if (original->hash == page_hash(stored, page_size()))
		memcpy(page, stored, page_size());
	else
		return ORIGINAL_GONE;
	return ORIGINAL_FOUND;
}
