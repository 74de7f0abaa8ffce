/* The steps of opening and closing, which descriptors, streams and directories share. */
#pragma once

#include "library/calls/call.h"

struct opening {
	struct call call;
	struct operand operand;
	int flags;
	mode_t mode;
	int64_t start_ns;
};

void opening_begin(struct opening *opening, struct operand operand, int flags, mode_t mode);

/* FD is negative if it has failed, and errno then says why. */
void opening_end(struct opening *opening, long fd);

/* For a file whose name the C library chooses. NAME is its template, or the directory. */
void opening_end_unnamed(struct opening *opening, int fd);

void closing_begin(struct call *call, int fd, enum op op);
