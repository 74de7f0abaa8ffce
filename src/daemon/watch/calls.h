/* What the system call in which a thread sleeps says about its wait. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum call_kind {
	CALL_ANY,   /* may wait for a filesystem, or for a pipe, a device or the like */
	CALL_FILES, /* waits for nothing but filesystems */
	CALL_IDLE,  /* waits for time, another thread or a lock of the program's */

	/* What CALL_ANY turns out to be, once its operands are known. */
	CALL_ON_PATH,   /* a file, or perhaps a FIFO */
	CALL_ON_STREAM, /* pipes, sockets or devices */
	CALL_ON_BOTH,   /* it moves data from the one kind to the other */
};

enum call_operand {
	OPERAND_NONE,
	OPERAND_FD,   /* the first argument */
	OPERAND_PATH, /* the first argument */
	OPERAND_AT,   /* a directory's descriptor, and a path */
	OPERAND_FDS,  /* the first two arguments */
	OPERAND_COPY, /* the first and the third, which are descriptors */
};

struct call_info {
	long number;
	const char *name; /* null if it is not known */
	enum call_kind kind;
	enum call_operand operand;
};

struct call_info call_look_up(long number, uint64_t second_argument);
