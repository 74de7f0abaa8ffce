#include "watch/job.h"

#include "base/clock.h"
#include "base/proc.h"
#include "base/text.h"

/* Orphans come to a subreaper within the job without its running. */
#define FULL_LOOK_EVERY 32

/* NFS sends a call again every 3 s at the most, which takes a few context switches. */
#define RETRY_GAP_NS (2 * NS_PER_S)
#define RETRY_SWITCHES 16

/* Lustre wakes a thread once a second. One that wakes more often is taken to get answers. */
#define WAKE_GAP_NS (NS_PER_S / 2)

/* So long may a thread that wakes only to wait again have to queue for a CPU. */
#define AWAKE_NS (NS_PER_S / 2)

struct job_thread {
	struct hash_link index;
	LIST_ENTRY(job_thread) link;
	struct job_process *process;
	pid_t tid;
	unsigned look;
	uint64_t switches;
	uint64_t sleeps;
	int64_t moved_ns; /* when SWITCHES was first seen; 0 to start over */
	bool acquitted;
	struct suspect *suspect;
};

struct job_process {
	struct hash_link index;
	LIST_ENTRY(job_process) link;
	LIST_HEAD(, job_thread) threads;
	struct job *job;
	pid_t pid;
	unsigned look;
	bool added;
	bool is_root;
	bool settled; /* nothing can change until it runs */
	int64_t cpu_ns;
	struct pids children;
};

/* A bijection, so equal hashes are equal keys. */
static uint64_t key_of(pid_t id, bool is_thread)
{
	return hash_mix(0, 2 * (uint64_t)id + is_thread);
}

int job_init(struct job *job)
{
	struct pids none = {0};

	*job = (struct job){.lists_children = proc_add_children(getpid(), &none) == 0};
	free(none.list);
	return hash_init(&job->index);
}

static void drop_suspect(struct job_thread *thread)
{
	if (!thread->suspect)
		return;
	LIST_REMOVE(thread->suspect, link);
	free(thread->suspect);
	thread->suspect = NULL;
}

void job_acquit(struct suspect *suspect)
{
	suspect->thread->acquitted = true;
	drop_suspect(suspect->thread);
}

void job_start_over(struct suspect *suspect)
{
	suspect->thread->moved_ns = 0;
	suspect->thread->process->settled = false;
	drop_suspect(suspect->thread);
}

static void forget_threads(struct job_process *process, bool all)
{
	for (struct job_thread *thread = LIST_FIRST(&process->threads), *next; thread;
	     thread = next) {
		next = LIST_NEXT(thread, link);
		if (!all && thread->look == process->job->looks)
			continue;
		drop_suspect(thread);
		hash_remove(&process->job->index, &thread->index);
		LIST_REMOVE(thread, link);
		free(thread);
	}
}

static void forget_process(struct job_process *process)
{
	forget_threads(process, true);
	hash_remove(&process->job->index, &process->index);
	LIST_REMOVE(process, link);
	free(process->children.list);
	free(process);
}

void job_destroy(struct job *job)
{
	for (struct job_process *process = LIST_FIRST(&job->processes), *next; process;
	     process = next) {
		next = LIST_NEXT(process, link);
		forget_process(process);
	}
	hash_destroy(&job->index);
}

static struct job_process *get_process(struct job *job, pid_t pid)
{
	struct hash_link *found = hash_first(&job->index, key_of(pid, false));
	if (found)
		return CONTAINER_OF(found, struct job_process, index);

	struct job_process *process = calloc(1, sizeof(*process));
	if (!process)
		return NULL;
	process->job = job;
	process->pid = pid;
	hash_insert(&job->index, &process->index, key_of(pid, false));
	LIST_INSERT_HEAD(&job->processes, process, link);
	return process;
}

static struct job_thread *get_thread(struct job_process *process, pid_t tid)
{
	struct hash_link *found = hash_first(&process->job->index, key_of(tid, true));
	if (found)
		return CONTAINER_OF(found, struct job_thread, index);

	struct job_thread *thread = calloc(1, sizeof(*thread));
	if (!thread)
		return NULL;
	thread->process = process;
	thread->tid = tid;
	hash_insert(&process->job->index, &thread->index, key_of(tid, true));
	LIST_INSERT_HEAD(&process->threads, thread, link);
	return thread;
}

void job_add(struct job *job, pid_t pid)
{
	struct job_process *process = get_process(job, pid);

	if (process)
		process->added = true;
}

static void raise_suspicion(struct job *job, struct job_thread *thread, const struct sleep *sleep)
{
	struct suspect *suspect = calloc(1, sizeof(*suspect));
	if (!suspect)
		return;

	suspect->thread = thread;
	suspect->pid = thread->process->pid;
	suspect->tid = thread->tid;
	suspect->sleep = *sleep;
	suspect->start_ns = suspect->since_ns = thread->moved_ns;
	proc_read_line(suspect->pid, "comm", suspect->comm, sizeof(suspect->comm));
	LIST_INSERT_HEAD(&job->suspects, suspect, link);
	thread->suspect = suspect;
}

/* For a thread that has not run since the last look. */
static void classify(struct job *job, struct job_thread *thread, struct sleep *sleep)
{
	sleep_locate(thread->tid, sleep);
	if (sleep_is_for_store(sleep, CALL_FILES))
		raise_suspicion(job, thread, sleep);
	else
		thread->acquitted = true;
}

/* Whether a suspect that has run may have woken although nothing had come. */
static bool may_wait_on(struct job_thread *thread, const struct sleep *sleep, int64_t now_ns)
{
	struct suspect *suspect = thread->suspect;
	int64_t pause_ns = now_ns - thread->moved_ns;
	uint64_t wakes = sleep->sleeps - thread->sleeps;

	if (!suspect || (suspect->sleep.traits | sleep->traits) & SLEEP_STEADY)
		return false;
	if (sleep->traits & SLEEP_POLLS)
		return true;
	if (wakes > RETRY_SWITCHES + (uint64_t)(pause_ns / WAKE_GAP_NS))
		return false;
	if (pause_ns < RETRY_GAP_NS)
		suspect->wakes += wakes;
	return suspect->wakes <= 1 + (uint64_t)((now_ns - suspect->start_ns) / WAKE_GAP_NS);
}

/* Where it may have woken for nothing, its facts must tell. */
static void note_movement(struct job *job, struct job_thread *thread, struct sleep *sleep)
{
	int64_t now_ns = clock_now_ns();

	sleep_locate(thread->tid, sleep);

	bool suspicious = sleep_is_for_store(sleep, CALL_ON_PATH);
	bool restless = suspicious && may_wait_on(thread, sleep, now_ns);

	thread->switches = sleep->switches;
	thread->sleeps = sleep->sleeps;
	thread->moved_ns = now_ns;
	thread->acquitted = false;
	if (!restless || !thread->suspect->known)
		drop_suspect(thread);

	/* Looks are rare in a large job, so this does not wait for a second. */
	if (suspicious && !thread->suspect)
		raise_suspicion(job, thread, sleep);
	if (thread->suspect) {
		thread->suspect->sleep = *sleep;
		thread->suspect->stirred = restless || sleep->traits & SLEEP_POLLS;
		thread->suspect->awake_ns = 0;
	}
}

/* One that wakes only to wait again is now and then caught at it. */
static void note_running(struct job_thread *thread)
{
	struct suspect *suspect = thread->suspect;
	int64_t now_ns = clock_now_ns();

	if (suspect && suspect->known && !(suspect->sleep.traits & SLEEP_STEADY)) {
		suspect->stirred = true;
		suspect->awake_ns = suspect->awake_ns ?: now_ns;
		if (now_ns - suspect->awake_ns < AWAKE_NS)
			return;
	}
	drop_suspect(thread);
	thread->moved_ns = 0;
	thread->acquitted = false;
}

static void examine(struct job *job, struct job_thread *thread)
{
	struct sleep sleep = sleep_read(thread->tid);

	if (sleep.state == 'R') {
		note_running(thread);
	} else if (sleep.switches != thread->switches || thread->moved_ns == 0 ||
		   (thread->suspect && sleep.traits & SLEEP_STOPPED)) {
		note_movement(job, thread, &sleep);
	} else if (thread->suspect && !thread->suspect->known && !*thread->suspect->sleep.wchan) {
		/* The kernel gives no wchan for a thread that has not left the run queue yet. */
		drop_suspect(thread);
		classify(job, thread, &sleep);
	} else if (thread->suspect) {
		thread->suspect->confirmed |= thread->suspect->known;
	} else if (!thread->acquitted) {
		classify(job, thread, &sleep);
	}
}

void job_recheck(struct job *job, struct suspect *suspect)
{
	struct job_thread *thread = suspect->thread;

	examine(job, thread);
	thread->process->settled &= thread->suspect != NULL;
}

void job_discount(struct job *job, int64_t unseen_ns)
{
	int64_t now_ns = clock_now_ns();
	struct job_process *process;
	struct job_thread *thread;

	LIST_FOREACH(process, &job->processes, link) {
		LIST_FOREACH(thread, &process->threads, link) {
			struct suspect *suspect = thread->suspect;

			if (thread->moved_ns)
				thread->moved_ns = MIN(thread->moved_ns + unseen_ns, now_ns);
			if (suspect)
				suspect->since_ns = MIN(suspect->since_ns + unseen_ns, now_ns);
			if (suspect && suspect->excused_ns)
				suspect->excused_ns = MIN(suspect->excused_ns + unseen_ns, now_ns);
		}
	}
}

static void visit_thread(pid_t tid, void *context)
{
	struct job_process *process = context;
	struct job *job = process->job;

	if (!process->added && job->lists_children)
		proc_add_children(tid, &process->children);

	if (process->is_root)
		return;
	if (job->found) {
		job->found(job->context, process->pid, tid);
		return;
	}

	struct job_thread *thread = get_thread(process, tid);
	if (!thread)
		return;
	thread->look = job->looks;
	examine(job, thread);
	process->settled &= thread->acquitted || (thread->suspect && !thread->suspect->awake_ns);
}

/* One system call shows that none of a process's threads has run, which spares all the rest. */
static struct job_process *look_at(struct job *job, pid_t pid, bool is_root)
{
	int64_t cpu_ns = proc_cpu_ns(pid);
	struct job_process *process = cpu_ns < 0 || pid == getpid() ? NULL : get_process(job, pid);

	if (!process || process->look == job->looks)
		return NULL;
	process->look = job->looks;
	if (process->settled && cpu_ns == process->cpu_ns && !is_root &&
	    (process->added || (job->looks + pid) % FULL_LOOK_EVERY != 0))
		return process;

	process->is_root = is_root;
	process->cpu_ns = cpu_ns;
	process->settled = true;
	process->children.count = 0;
	proc_each_thread(pid, visit_thread, process);
	forget_threads(process, false);
	return process;
}

static void look_below(struct job *job, const pid_t *roots, size_t count)
{
	struct pids queue = {0};

	for (size_t i = 0; i < count; i++)
		pids_add(&queue, roots[i]);
	if (!job->lists_children && count > 0)
		proc_add_descendants(&queue);
	for (size_t next = 0; next < queue.count; next++) {
		const struct job_process *process = look_at(job, queue.list[next], next < count);

		for (size_t i = 0; process && i < process->children.count; i++)
			pids_add(&queue, process->children.list[i]);
	}
	free(queue.list);
}

void job_look(struct job *job, const pid_t *roots, size_t count, void (*ended)(void *, pid_t),
	      void *context)
{
	job->looks++;
	look_below(job, roots, count);
	for (struct job_process *process = LIST_FIRST(&job->processes), *next; process;
	     process = next) {
		next = LIST_NEXT(process, link);
		if (process->added)
			look_at(job, process->pid, false);
		if (process->look == job->looks)
			continue;
		if (process->added && ended)
			ended(context, process->pid);
		forget_process(process);
	}
}
