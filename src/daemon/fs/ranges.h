/* A short list of byte ranges, oldest first. They may overlap. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct range {
	off_t start;
	off_t end;
	const void *owner; /* or null once it has been released, */
	int64_t until_ns;  /* and then counts only this long */
};

struct ranges {
	struct range *list;
	size_t count;
};

/* Both fail only with -ENOMEM. */
int ranges_add(struct ranges *ranges, off_t start, off_t end, const void *owner);
int ranges_subtract(struct ranges *ranges, off_t start, off_t end);

/* Lets OWNER's last until UNTIL_NS. Of those without an owner, only the latest few are kept. */
void ranges_release(struct ranges *ranges, const void *owner, int64_t until_ns);
void ranges_free(struct ranges *ranges);
