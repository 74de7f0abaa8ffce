/*
 * Zeroed memory for tables of megabytes, of which a short run touches a few pages. Freshly mapped,
 * they cost only those, where calloc() would recycle memory and clear it whole.
 */
#pragma once

#include <stddef.h>
#include <sys/mman.h>

static inline void *pages_new(size_t size)
{
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return pages == MAP_FAILED ? NULL : pages;
}

static inline void pages_free(void *pages, size_t size)
{
	if (pages)
		munmap(pages, size);
}
