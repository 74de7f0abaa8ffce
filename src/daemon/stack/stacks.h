/*
 * The stacks of threads that wait for too long.
 *
 * To read one may hang, with the thread's address space or on the program's file, and a damaged
 * file may crash its reader. So other processes do it (unwinder.h), and the daemon never waits for
 * them. Instead it orders a stack some time before a wait is due to be reported, and then uses
 * whatever has come. A thread that is still in its request then has been in it all along.
 */
#pragma once

#include <sys/types.h>

#include "flowfs/record.h"

struct stacks;

/* A mount of ours. The files below its point are read in its source, or they would be requests. */
struct stacks_mount {
	const char *point;
	int source_fd;
};

/* What has been ordered for one wait. It starts as zeros. */
struct stack_order {
	uint32_t tickets[2]; /* the latest first; 0 for none */
	int64_t placed_ns;
	bool refused;
};

/* A report that is to come. */
struct stack_need {
	pid_t tid;
	int64_t due_ns;
	int64_t limit_ns; /* the length of the wait by then */
	bool is_deadline;
	bool moves; /* the thread goes on meanwhile, as in a span */
};

struct taken_stack {
	struct record_stack stack;
	long call;         /* the system call that it was in, or -1 */
	uint64_t argument; /* the second of that */
	bool was_running;
};

/* Forks, so no other thread may be busy. Null if that fails, which the rest accept. */
struct stacks *stacks_start(const struct stacks_mount *mounts, unsigned count);

/* Tells the device of a mount, once it has one. */
void stacks_set_device(struct stacks *stacks, unsigned mount, dev_t device);

/* Ends the processes. Later orders are not carried out. */
void stacks_stop(struct stacks *stacks);
void stacks_free(struct stacks *stacks);

/* Places an order if it is time to. Returns when to call again at the latest. */
int64_t stacks_prepare(struct stacks *stacks, struct stack_order *order,
		       const struct stack_need *need, int64_t now_ns);

/* What there is by now: frames, a note, or both. */
void stacks_fetch(struct stacks *stacks, const struct stack_order *order,
		  struct taken_stack *taken);
