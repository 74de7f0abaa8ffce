/* The processes and threads of the job, as the sampler knows them. Only its thread uses these. */
#pragma once

#include "daemon/kernel/faults.h"
#include "daemon/kernel/perf.h"
#include "daemon/kernel/stretches.h"
#include "daemon/watch/job.h"

/* What /proc says of a thread. The numbers count from its birth. */
struct sample {
	int64_t time_ns; /* 0 if there is none */
	int64_t run_ns;
	int64_t delay_ns; /* in the run queue */
	uint64_t turns;   /* on a CPU */

	/* Only of a thread without a tap. */
	bool awake;
	uint64_t sleeps;
	uint64_t minor;
	uint64_t major;
};

enum source {
	SOURCE_PROC,
	SOURCE_FAMILY, /* the tap of an ancestor, or one like it */
	SOURCE_OWN_TAP,
};

struct member_thread {
	struct job_thread listed;
	enum source source;
	struct tap *own_tap;
	bool tried;  /* to tap it */
	bool exited; /* as far as perf is concerned, which also lets go of a setuid program */
	bool gone;

	struct sample before;
	struct sample now;
	int64_t owed_run_ns; /* counted by the kernel, and not yet in a stretch */
	int64_t owed_delay_ns;

	enum thread_state state; /* these two only with a tap */
	int64_t since_ns;

	struct stretches stretches;
	struct faults faults;
};

/* All but LISTED is zeros while it has no thread. */
struct member {
	struct job_process listed;
	struct record_process process;
	bool is_ours;   /* one of flowfs's own, of which nothing is recorded */
	bool announced; /* it has a process record */
	int64_t found_ns;
	int64_t cpu_ns;
	struct mappings mappings;

	struct identification *identification;
	int64_t identify_at_ns;
	bool needs_maps;
	unsigned execs;
};

struct members {
	struct recorder *recorder;
	bool sched;
	bool vm;
	struct job job;
	struct file_names names;
	uint64_t rounds;
	int64_t known_ns; /* when the round before this one began */
};

#define EACH_MEMBER(members, each)                                                                 \
	JOB_EACH_PROCESS(&(members)->job, struct member, each)                                     \
		if (!LIST_EMPTY(&(each)->listed.threads))
#define EACH_THREAD(member, each) JOB_EACH_THREAD(&(member)->listed, struct member_thread, each)

static inline struct member *member_of(const struct member_thread *thread)
{
	return (struct member *)thread->listed.process;
}

/* members.c */
int members_init(struct members *members, struct recorder *recorder);
void members_destroy(struct members *members); /* writes what is held */
struct member *members_find(struct members *members, pid_t pid);
struct member_thread *members_get_thread(struct members *members, pid_t pid, pid_t tid);

/* Writes what is held of it, and frees it. */
void members_forget(struct members *members, struct member_thread *thread);

/* A new name may be a new program, with another rank. */
void member_rename(struct member *member, const char *comm);

/* For the records of CATEGORY. */
struct subject members_subject(const struct members *members, const struct member_thread *thread,
			       enum category category);

/* identify.c: finds ranks and mappings where they are due, and waits no longer than it is told. */
void members_identify(struct members *members, int64_t patience_ns);

/* sample.c */
void sample_take(struct members *members, struct member_thread *thread);
void sample_take_idle(struct member_thread *thread); /* of one that is known not to have run */

/* Makes records of what lies between the thread's two samples, and moves on to the later. */
void sample_account(struct members *members, struct member_thread *thread);

/* follow.c, for threads with a tap. */
void follow_event(void *context, const struct event *event);         /* CONTEXT is the members */
void follow_begin(struct member_thread *thread, enum source source); /* at its last sample */
void follow_until(struct member_thread *thread, int64_t time_ns);
void follow_settle(struct members *members, struct member_thread *thread, int64_t now_ns);

/* Bridges lost events with samples. */
void follow_recover(struct members *members, struct member_thread *thread);
