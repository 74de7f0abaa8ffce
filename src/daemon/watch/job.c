#include "daemon/watch/job.h"

#include "base/util.h"

/* Orphans come to a subreaper within the job without its running. */
#define FULL_LOOK_EVERY 32

/* A bijection, so equal hashes are equal keys. */
static uint64_t key_of(pid_t id, bool is_thread)
{
	return hash_mix(0, 2 * (uint64_t)id + is_thread);
}

int job_init(struct job *job)
{
	struct pids none = {0};

	job->lists_children = proc_add_children(getpid(), &none) == 0;
	free(none.list);
	return hash_init(&job->index);
}

void job_remove_thread(struct job *job, struct job_thread *thread)
{
	hash_remove(&job->index, &thread->index);
	LIST_REMOVE(thread, link);
	free(thread);
}

static void remove_process(struct job *job, struct job_process *process)
{
	JOB_EACH_THREAD(process, struct job_thread, thread)
		job_remove_thread(job, thread);
	hash_remove(&job->index, &process->index);
	LIST_REMOVE(process, link);
	free(process->children.list);
	free(process);
}

void job_destroy(struct job *job)
{
	JOB_EACH_PROCESS(job, struct job_process, process)
		remove_process(job, process);
	hash_destroy(&job->index);
}

void *job_find_process(const struct job *job, pid_t pid)
{
	struct hash_link *found = hash_first(&job->index, key_of(pid, false));

	return found ? CONTAINER_OF(found, struct job_process, index) : NULL;
}

static struct job_process *get_process(struct job *job, pid_t pid)
{
	struct job_process *process = job_find_process(job, pid);
	if (process)
		return process;

	process = calloc(1, job->process_size);
	if (!process)
		return NULL;
	process->pid = pid;
	hash_insert(&job->index, &process->index, key_of(pid, false));
	LIST_INSERT_HEAD(&job->processes, process, link);
	return process;
}

void *job_get_thread(struct job *job, pid_t pid, pid_t tid)
{
	struct hash_link *found = hash_first(&job->index, key_of(tid, true));
	struct job_thread *thread = found ? CONTAINER_OF(found, struct job_thread, index) : NULL;

	if (!thread) {
		struct job_process *process = get_process(job, pid);

		thread = process ? calloc(1, job->thread_size) : NULL;
		if (!thread)
			return NULL;
		thread->process = process;
		thread->tid = tid;
		hash_insert(&job->index, &thread->index, key_of(tid, true));
		LIST_INSERT_HEAD(&process->threads, thread, link);
	}
	thread->look = job->looks;
	return thread;
}

void job_add(struct job *job, pid_t pid)
{
	struct job_process *process = get_process(job, pid);

	if (process)
		process->added = true;
}

struct walk {
	struct job *job;
	struct job_process *process;
};

static void visit_thread(pid_t tid, void *context)
{
	const struct walk *walk = context;

	if (!walk->process->added && walk->job->lists_children)
		proc_add_children(tid, &walk->process->children);
	if (!walk->process->is_root)
		walk->job->visit(walk->job, walk->process, tid);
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
	process->walk = job->looks;
	proc_each_thread(pid, visit_thread, &(struct walk){job, process});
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

void job_look(struct job *job, const pid_t *roots, size_t count)
{
	job->looks++;
	look_below(job, roots, count);
	JOB_EACH_PROCESS(job, struct job_process, process)
		if (process->added)
			look_at(job, process->pid, false);
}

bool job_has_lost(const struct job *job, const struct job_thread *thread)
{
	return thread->process->look != job->looks || thread->look != thread->process->walk;
}

void job_sweep(struct job *job, void (*added_has_ended)(void *, pid_t), void *context)
{
	JOB_EACH_PROCESS(job, struct job_process, process) {
		if (process->look == job->looks || !LIST_EMPTY(&process->threads))
			continue;
		if (process->added && added_has_ended)
			added_has_ended(context, process->pid);
		remove_process(job, process);
	}
}
