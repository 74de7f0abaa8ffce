/* A table of the job's processes and threads, and the walk of /proc that finds them. Never waits.
 */
#pragma once

#include <sys/queue.h>

#include "base/hash.h"
#include "base/proc.h"

/* The table's owner puts these two at the start of its own structures, whose rest begins as zeros.
 */
struct job_thread {
	struct hash_link index;
	LIST_ENTRY(job_thread) link;
	struct job_process *process;
	pid_t tid;
	unsigned look; /* the last that came upon it */
};

struct job_process {
	struct hash_link index;
	LIST_ENTRY(job_process) link;
	LIST_HEAD(, job_thread) threads;
	pid_t pid;
	unsigned look;
	unsigned walk; /* the last look that went through its threads */
	bool added;
	bool is_root;
	bool settled; /* nothing can change until it runs */
	int64_t cpu_ns;
	struct pids children;
};

struct job {
	size_t process_size;
	size_t thread_size;

	/* Is told of each thread of a process that has run, or is not settled. */
	void (*visit)(struct job *job, struct job_process *process, pid_t tid);

	/* The rest is set by job_init(). */
	struct hash_table index;
	LIST_HEAD(, job_process) processes;
	unsigned looks;
	bool lists_children; /* the kernel does */
};

/* EACH points to the owner's TYPE, and may be removed. */
#define JOB_EACH(base, type, each, head)                                                           \
	for (__typeof__(type) *(each) = (void *)LIST_FIRST(head), *next_##each;                    \
	     (each) && (next_##each = (void *)LIST_NEXT((struct base *)(each), link), true);       \
	     (each) = next_##each)
#define JOB_EACH_PROCESS(job, type, each) JOB_EACH(job_process, type, each, &(job)->processes)
#define JOB_EACH_THREAD(process, type, each) JOB_EACH(job_thread, type, each, &(process)->threads)

int job_init(struct job *job);
void job_destroy(struct job *job);

void *job_find_process(const struct job *job, pid_t pid);

/* Adds the thread and its process if they are new. Null without memory. */
void *job_get_thread(struct job *job, pid_t pid, pid_t tid);
void job_remove_thread(struct job *job, struct job_thread *thread);

/* Has a process looked at, without its descendants, until it ends. */
void job_add(struct job *job, pid_t pid);

/* Looks at those added, and at the descendants of ROOTS. */
void job_look(struct job *job, const pid_t *roots, size_t count);

/* Whether the last look has shown that the thread is no longer the job's. */
bool job_has_lost(const struct job *job, const struct job_thread *thread);

/* Removes the processes that the last look missed and that have no thread in the table. */
void job_sweep(struct job *job, void (*added_has_ended)(void *, pid_t), void *context);
