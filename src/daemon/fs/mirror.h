/*
 * A copy of part of a caller's memory, for an ioctl that uses more than its number declares.
 *
 * Only the store knows how long such an argument is. So the copy is as long as it can ever be, or
 * ends where the caller's memory does, before a page that gives the store the same EFAULT. What the
 * store has changed in it is all that goes back.
 */
#pragma once

#include <stddef.h>
#include <sys/types.h>

struct mirror {
	pid_t tid;
	char *address; /* in the caller */
	char *bytes;   /* for the store */
	char *original;
	size_t size;
	void *mapping;
	size_t mapping_size;
};

/* Copies up to REACH bytes. Fails with -EFAULT if there are none, or as ptrace rules decide. */
int mirror_read(struct mirror *mirror, pid_t tid, const void *address, size_t reach);

/* Only while the caller is certain to be waiting for its answer. Both accept a zeroed mirror. */
int mirror_write_changes(const struct mirror *mirror);
void mirror_free(struct mirror *mirror);
