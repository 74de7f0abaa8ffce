#include "watch/job.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/text.h"

/* Orphans come to a subreaper within the job without its running. */
#define FULL_LOOK_EVERY 32

/* NFS sends a call again every 3 s at the most, which takes a few context switches. */
#define RETRY_GAP_NS (2 * NS_PER_S)
#define RETRY_SWITCHES 16

struct job_thread {
	struct hash_link index;
	LIST_ENTRY(job_thread) link;
	struct job_process *process;
	pid_t tid;
	unsigned look;
	uint64_t switches;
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

static void read_wchan(pid_t tid, char *wchan, size_t size)
{
	if (proc_read_line(tid, "wchan", wchan, size) < 0 || strcmp(wchan, "0") == 0)
		wchan[0] = '\0';
}

static void raise_suspicion(struct job *job, struct job_thread *thread, const char *wchan,
			    char state)
{
	struct suspect *suspect = calloc(1, sizeof(*suspect));
	if (!suspect)
		return;

	suspect->thread = thread;
	suspect->pid = thread->process->pid;
	suspect->tid = thread->tid;
	suspect->traits = place_traits(wchan);
	suspect->interruptible = state == 'S';
	suspect->start_ns = suspect->since_ns = thread->moved_ns;
	snprintf(suspect->wchan, sizeof(suspect->wchan), "%s", wchan);
	proc_read_line(suspect->pid, "comm", suspect->comm, sizeof(suspect->comm));
	LIST_INSERT_HEAD(&job->suspects, suspect, link);
	thread->suspect = suspect;
}

/* For a thread that has not run since the last look. Lustre sleeps in state I. */
static void classify(struct job *job, struct job_thread *thread, char state)
{
	char wchan[sizeof(thread->suspect->wchan)];

	if (state != 'D' && state != 'I' && state != 'S') {
		thread->acquitted = true;
		return;
	}
	read_wchan(thread->tid, wchan, sizeof(wchan));

	unsigned traits = place_traits(wchan);
	if (traits & PLACE_HARMLESS || (state == 'S' && *wchan && !(traits & PLACE_STORE)))
		thread->acquitted = true;
	else
		raise_suspicion(job, thread, wchan, state);
}

/* Some waits wake their thread although nothing has come. Its facts must tell if anything has. */
static void note_movement(struct job *job, struct job_thread *thread, char state, bool rarely)
{
	char wchan[sizeof(thread->suspect->wchan)] = "";
	struct suspect *suspect = thread->suspect;

	if (state == 'D')
		read_wchan(thread->tid, wchan, sizeof(wchan));

	/* Debian's Linux 5.10 names no place. */
	unsigned traits = state == 'D' && !*wchan ? PLACE_RETRIES : place_traits(wchan);
	bool restless = traits & PLACE_POLLS || (traits & PLACE_RETRIES && rarely);
	if (restless && suspect && suspect->known && strcmp(wchan, suspect->wchan) == 0) {
		suspect->stirred = true;
		return;
	}
	drop_suspect(thread);

	/* Looks are rare in a large job, so this does not wait for a second. */
	if (state == 'D' && !(traits & PLACE_HARMLESS))
		raise_suspicion(job, thread, wchan, state);
	if (thread->suspect)
		thread->suspect->stirred = traits & PLACE_POLLS;
}

static void examine(struct job *job, struct job_thread *thread)
{
	AUTO_FREE char *status = NULL;
	if (proc_read(thread->tid, "status", &status) <= 0) {
		drop_suspect(thread);
		return;
	}

	char state = *proc_field(status, "State");
	int64_t now_ns = clock_now_ns();
	uint64_t switches = strtoull(proc_field(status, "voluntary_ctxt_switches"), NULL, 10) +
			    strtoull(proc_field(status, "nonvoluntary_ctxt_switches"), NULL, 10);

	if (state == 'R') {
		/* One that polls is now and then caught awake. */
		if (!thread->suspect || !(thread->suspect->traits & PLACE_POLLS))
			drop_suspect(thread);
		else
			thread->suspect->stirred = true;
		thread->moved_ns = 0;
		thread->acquitted = false;
	} else if (switches != thread->switches || thread->moved_ns == 0) {
		bool rarely = switches - thread->switches <= RETRY_SWITCHES &&
			      now_ns - thread->moved_ns >= RETRY_GAP_NS;

		thread->switches = switches;
		thread->moved_ns = now_ns;
		thread->acquitted = false;
		note_movement(job, thread, state, rarely);
	} else if (thread->suspect && !thread->suspect->known && !*thread->suspect->wchan) {
		/* The kernel gives no wchan for a thread that has not left the run queue yet. */
		drop_suspect(thread);
		classify(job, thread, state);
	} else if (thread->suspect) {
		thread->suspect->confirmed |= thread->suspect->known;
	} else if (!thread->acquitted) {
		classify(job, thread, state);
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
	process->settled &= thread->acquitted || thread->suspect;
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
