/* Reads, writes and copies. */
#pragma once

#include <sys/uio.h>

#include "library/calls/call.h"

#define AT_POSITION (-1) /* for an offset: wherever the descriptor stands */

struct transfer {
	struct call call;
	int fd;
	bool moves; /* the descriptor's position */
	bool appends;
};

void transfer_start(struct transfer *transfer, struct open_file *file, enum op op, size_t size,
		    int64_t offset);
void transfer_finish(struct transfer *transfer, long result);

static inline void transfer_begin(struct transfer *transfer, enum op op, int fd, size_t size,
				  int64_t offset, int rw_flags)
{
	struct open_file *file =
		call_traced_file(fd) ?: (files_are_borrowed() ? files_borrow(fd) : NULL);

	*transfer = (struct transfer){.fd = fd, .appends = rw_flags & RWF_APPEND};
	if (file)
		transfer_start(transfer, file, op, size, offset);
}

/* RESULT is -1 with errno set, or a number of bytes. */
static inline void transfer_end(struct transfer *transfer, long result)
{
	if (transfer->call.frame)
		transfer_finish(transfer, result);
}

/* The vector is read only once the kernel has found it sound. */
void transfer_end_vector(struct transfer *transfer, long result, const struct iovec *parts,
			 int count);

/* Between two descriptors. Where only one is traced, it is a read or a write. */
struct copy {
	struct transfer transfer;
	struct open_file *target; /* if the call moves its position too */
};

void copy_begin(struct copy *copy, int from, const int64_t *from_offset, int to,
		const int64_t *to_offset, size_t size);
void copy_end(struct copy *copy, long result);

void seek_begin(struct call *call, int fd, int64_t offset, int whence);
void seek_end(struct call *call, int fd, long result);
