/* Who made the requests. A process here is one program: exec begins another under the same pid. */
#pragma once

#include "analysis/sums/tallies.h"

#define THREAD_SLOTS 4096

/* Times are nanoseconds since the start of the set. */
struct process_sum {
	struct tally totals;
	int32_t pid;
	int32_t rank;
	uint32_t host;    /* its number among HOSTS */
	uint32_t command; /* its number among COMMANDS */
	int64_t since_ns; /* when its process record was made; -1 without one */
	uint32_t step;    /* a hash of its job and step */
	bool is_replaced;
	struct process_sum *earlier; /* under the same pid */

	/* Its life: all that the trace shows of it, except requests that it did not wait for. */
	int64_t first_ns;
	int64_t last_ns; /* 0 without a life */

	/* Of its threads, each from its first request to its last. */
	double threads_ns;
	double waited_ns;
	double longest_waited_ns;

	/* In libraries' calls, but for their requests and for known waits for other ranks. */
	double library_ns;
};

struct thread_sum {
	struct process_sum *process;
	const char *host;
	uint64_t mount;
	int32_t tid;
	int64_t first_ns;
	int64_t last_ns;
	double waited_ns;
};

struct processes {
	struct intern all;      /* of struct process_sum; some may have no request */
	struct intern latest;   /* a pointer to one, by mount, host and pid */
	struct intern commands; /* by name, which is empty if unknown */
	struct intern hosts;    /* by name */
	int32_t newest_pid;
	struct thread_sum threads[THREAD_SLOTS]; /* direct-mapped */
};

/* PROCESSES must start zeroed. */
void processes_init(struct processes *processes);
void processes_free(struct processes *processes);

/* AT_NS is the record's time. */
int processes_announce(struct processes *processes, const struct entry *entry, int64_t at_ns);
int processes_add_request(struct processes *processes, const struct entry *entry, int64_t at_ns,
			  const struct tally *one);
/* A span or a thread's stretch, which shows that its process lived. */
int processes_add_interval(struct processes *processes, const struct entry *entry, int64_t at_ns,
			   int64_t dur_ns);

/* The process of ENTRY at that time. Null without memory. */
struct process_sum *processes_at(struct processes *processes, const struct entry *entry,
				 int64_t at_ns);

/* Comes before any use of the threads' sums. */
void processes_finish(struct processes *processes);

/* The two must have no mount in common. */
int processes_merge(struct processes *into, struct processes *from);

const char *process_host(const struct processes *processes, const struct process_sum *process);
const char *process_command(const struct processes *processes, const struct process_sum *process);

static inline double process_life_ns(const struct process_sum *process)
{
	return (double)(process->last_ns - process->first_ns);
}

/* From 0 to 1. */
double process_io_share(const struct process_sum *process);
