#include "daemon/monitor/callers.h"

#include <pthread.h>
#include <stdio.h>

#include "base/aside.h"
#include "base/clock.h"
#include "base/launch.h"
#include "base/proc.h"

/* Both caches are direct-mapped. A collision costs a second look and a repeated record. */
#define SLOTS TRACE_CALLERS /* so that the tracer forgets a process only when we do */

/*
 * A thread that comes back this soon has had no time to exec, or to die and have its id reused.
 * So a busy caller costs a look at /proc only once in RECHECK_NS.
 */
#define SAME_PROGRAM_GAP_NS (100 * NS_PER_US)
#define RECHECK_NS (20 * NS_PER_MS)

/* How long a request waits for a look at a caller that may be holding its own address space. */
#define LOOK_NS (100 * NS_PER_MS)

struct program {
	struct record_process process;
	uint64_t stamp; /* changes with exec and pid reuse; 0 if the environment was not read */
	uint64_t introduced; /* as what, if it was */
	uint64_t outer_span;
	bool announced; /* the tracer has been told of it */
	bool may_exec;  /* unnoticed: a fork may keep its name, as when Python starts Python */
};

/* Slot locks are never held across a call, nor two at a time. */
struct process_slot {
	pthread_mutex_t lock;
	struct program program;
};

struct thread_slot {
	pthread_mutex_t lock;
	pid_t tid;
	int cpu;
	struct program program;
	int64_t checked_ns;
	_Atomic int64_t seen_ns[2]; /* the end of its last full request, and of any */
};

/* A copy, since a look may outlive everything else. */
struct span_finder {
	callers_span_finder *find;
	char socket[SPAN_SOCKET_MAX];
};

struct callers {
	const char *_Atomic span_socket;
	callers_span_finder *_Atomic find_span; /* null until a program has made a span */
	cpu_set_t our_cpus;
	struct thread_slot threads[SLOTS];
	struct process_slot processes[SLOTS];
};

struct callers *callers_new(void)
{
	/* Zeroed memory holds unlocked mutexes, and stays untouched until a slot is used. */
	struct callers *callers = calloc(1, sizeof(*callers));

	if (!callers)
		return NULL;
	sched_getaffinity(0, sizeof(callers->our_cpus), &callers->our_cpus);
	return callers;
}

void callers_free(struct callers *callers)
{
	free(callers);
}

void callers_expect_spans(struct callers *callers, callers_span_finder *find, const char *socket)
{
	callers->span_socket = socket;
	callers->find_span = find;
}

static bool is_current(const struct program *program, bool cautious)
{
	char comm[sizeof(program->process.comm) + 1];
	pid_t pid = program->process.pid;

	if (!cautious || (program->may_exec && proc_has_code(pid)))
		return program->stamp != 0 && program->stamp == launch_read_stamp(pid).program;
	return proc_read_line(pid, "comm", comm, sizeof(comm)) < 0 ||
	       strcmp(comm, program->process.comm) == 0;
}

static void describe(pid_t tid, struct program *program, const struct span_finder *finder)
{
	struct launch_stamp stamp = launch_read_stamp(program->process.pid);

	program->stamp = stamp.program;
	program->may_exec = stamp.is_fork;
	launch_describe(tid, &program->process);
	program->outer_span = finder->find ? finder->find(tid, finder->socket) : 0;
}

struct look {
	pid_t tid;
	struct program program;
	struct span_finder finder;
};

static void take_look(void *task)
{
	struct look *look = task;

	describe(look->tid, &look->program, &look->finder);
}

/* A look that waits for the caller ends when its request does, so only a thread is held up. */
static void describe_from_aside(pid_t tid, struct program *program,
				const struct span_finder *finder)
{
	static struct aside_kind looks = {
		.thread = "flowfs-look", .most = UINT_MAX, .run = take_look};
	struct look *look =
		aside_start(&looks, &(struct look){tid, *program, *finder}, sizeof(*look), 0);

	if (look && aside_wait(look, clock_now_ns() + LOOK_NS))
		*program = look->program;
	aside_drop(look);
}

static struct process_slot *lock_process(struct callers *callers, pid_t pid)
{
	struct process_slot *slot = &callers->processes[pid % SLOTS];

	pthread_mutex_lock(&slot->lock);
	return slot;
}

static bool same_process(const struct record_process *a, const struct record_process *b)
{
	return a->pid == b->pid && a->rank == b->rank && strcmp(a->comm, b->comm) == 0 &&
	       strcmp(a->job, b->job) == 0 && strcmp(a->step, b->step) == 0;
}

/* Stores PROGRAM, unless another of its threads was quicker. */
static void remember_program(struct callers *callers, struct program *program)
{
	struct process_slot *slot = lock_process(callers, program->process.pid);
	const struct program *known = &slot->program;

	if (same_process(&known->process, &program->process) &&
	    (known->stamp == program->stamp || known->stamp == 0))
		program->announced = known->announced;
	slot->program = *program;
	pthread_mutex_unlock(&slot->lock);
}

static bool find_program(struct callers *callers, pid_t tid, bool cautious,
			 const struct caller *opener, struct program *program)
{
	AUTO_FREE char *status = NULL;
	if (proc_read(tid, "status", &status) < 0)
		return false;

	pid_t pid = (pid_t)strtol(proc_field(status, "Tgid"), NULL, 10);
	struct process_slot *slot = lock_process(callers, pid);
	*program = slot->program;
	pthread_mutex_unlock(&slot->lock);
	if (program->process.pid == pid && is_current(program, cautious))
		return true;

	struct record_process *process = &program->process;
	*program = (struct program){.process.rank = NO_RANK};
	if (cautious && opener && opener->tid != 0)
		*process = opener->process;
	process->pid = pid;
	process->uid = (uint32_t)strtoul(proc_field(status, "Uid"), NULL, 10);
	proc_read_line(pid, "comm", process->comm, sizeof(process->comm));

	struct span_finder finder = {.find = callers->find_span};
	if (finder.find)
		snprintf(finder.socket, sizeof(finder.socket), "%s", callers->span_socket);
	if (!cautious)
		describe(tid, program, &finder);
	else if (proc_has_code(tid))
		describe_from_aside(tid, program, &finder);
	else
		program->may_exec = true;
	remember_program(callers, program);
	return true;
}

void callers_announce(struct callers *callers, struct trace_feed *feed,
		      const struct record_process *process, int64_t now_ns)
{
	struct process_slot *slot = lock_process(callers, process->pid);

	if (slot->program.process.pid != process->pid)
		slot->program = (struct program){.process = *process};
	bool lacking = !slot->program.announced;
	slot->program.announced = true;
	pthread_mutex_unlock(&slot->lock);
	if (lacking)
		trace_process(feed, process, now_ns);
}

void callers_introduce(struct callers *callers, struct trace_feed *feed,
		       struct record_process *process, uint64_t program, int64_t now_ns)
{
	struct process_slot *slot = lock_process(callers, process->pid);
	struct program *known = &slot->program;

	if (known->process.pid == process->pid && known->introduced == program)
		*process = known->process;
	else if (known->introduced || !same_process(&known->process, process))
		*known = (struct program){.process = *process};
	known->introduced = program;
	pthread_mutex_unlock(&slot->lock);
	callers_announce(callers, feed, process, now_ns);
}

static int find_cpu(const struct callers *callers, pid_t tid)
{
	cpu_set_t set;

	if (sched_getaffinity(tid, sizeof(set), &set) < 0)
		return -1;
	CPU_AND(&set, &set, &callers->our_cpus);
	if (CPU_COUNT(&set) == 0 || CPU_EQUAL(&set, &callers->our_cpus))
		return -1;

	/* Ranks that are bound to a whole socket spread over it. */
	int skip = tid % CPU_COUNT(&set);
	for (int cpu = 0;; cpu++)
		if (CPU_ISSET(cpu, &set) && skip-- == 0)
			return cpu;
}

void callers_identify(struct callers *callers, struct trace_feed *feed, pid_t tid, int64_t now_ns,
		      bool cautious, const struct caller *opener, struct caller *caller)
{
	struct thread_slot *slot = &callers->threads[tid % SLOTS];

	pthread_mutex_lock(&slot->lock);
	struct program program = slot->program;
	int cpu = slot->cpu;
	bool known = slot->tid == tid;
	bool fresh = known && (cautious || program.stamp != 0) &&
		     now_ns - slot->checked_ns < RECHECK_NS &&
		     now_ns - slot->seen_ns[cautious] < SAME_PROGRAM_GAP_NS;
	pthread_mutex_unlock(&slot->lock);

	if (!fresh) {
		/* A thread's id that is not its process's may have passed to another process. */
		bool valid = known && program.process.pid == tid && is_current(&program, cautious);

		if (!valid && !find_program(callers, tid, cautious, opener, &program)) {
			*caller = (struct caller){tid, {.pid = tid, .rank = NO_RANK}, -1, 0};
			return;
		}
		callers_announce(callers, feed, &program.process, now_ns);
		program.announced = true;
		cpu = find_cpu(callers, tid);

		pthread_mutex_lock(&slot->lock);
		slot->tid = tid;
		slot->cpu = cpu;
		slot->program = program;
		slot->checked_ns = now_ns;
		pthread_mutex_unlock(&slot->lock);
	}
	*caller = (struct caller){tid, program.process, cpu, program.outer_span};
}

/* An execve() itself reads and closes files, so those requests vouch only for their like. */
void callers_seen(struct callers *callers, pid_t tid, bool cautious, int64_t now_ns)
{
	struct thread_slot *slot = &callers->threads[tid % SLOTS];

	atomic_store_explicit(&slot->seen_ns[true], now_ns, memory_order_relaxed);
	if (!cautious)
		atomic_store_explicit(&slot->seen_ns[false], now_ns, memory_order_relaxed);
}
