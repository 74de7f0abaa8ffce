/* What the kernel function and the system call in which a thread sleeps say about its wait. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum place_trait {
	PLACE_HARMLESS = 1 << 0, /* no filesystem is waited for, whatever the thread's state */
	PLACE_STORE = 1 << 1,    /* a store itself is, and not a lock that a request may hold */
	PLACE_RETRIES = 1 << 2,  /* the thread wakes now and then to send its call again */
	PLACE_POLLS = 1 << 3,    /* it wakes several times a second to see if it may go on */
};

unsigned place_traits(const char *wchan);

enum call_kind {
	CALL_ANY,   /* may wait for a filesystem, or for a pipe, a device or the like */
	CALL_FILES, /* waits for nothing but filesystems */
	CALL_IDLE,  /* waits for time, another thread or a lock of the program's */
};

enum call_operand {
	OPERAND_NONE,
	OPERAND_FD,   /* the first argument */
	OPERAND_PATH, /* the first argument */
	OPERAND_AT,   /* a directory's descriptor, and a path */
};

struct call_info {
	long number;
	const char *name; /* null if it is not known */
	enum call_kind kind;
	enum call_operand operand;
};

struct call_info call_look_up(long number, uint64_t second_argument);
