#include "daemon/watch/suspects.h"

/* So long may a thread that wakes only to wait again have to queue for a CPU. */
#define AWAKE_NS (NS_PER_S / 2)

struct watched {
	struct job_thread listed;
	uint64_t switches;
	uint64_t sleeps;
	int64_t moved_ns; /* when SWITCHES was first seen; 0 to start over */
	bool acquitted;
	struct suspect *suspect;
};

static void drop_suspect(struct watched *thread)
{
	if (!thread->suspect)
		return;
	LIST_REMOVE(thread->suspect, link);
	free(thread->suspect);
	thread->suspect = NULL;
}

void suspect_acquit(struct suspect *suspect)
{
	suspect->thread->acquitted = true;
	drop_suspect(suspect->thread);
}

void suspect_start_over(struct suspect *suspect)
{
	suspect->thread->moved_ns = 0;
	suspect->thread->listed.process->settled = false;
	drop_suspect(suspect->thread);
}

static void raise_suspicion(struct suspects *suspects, struct watched *thread,
			    const struct sleep *sleep)
{
	struct suspect *suspect = calloc(1, sizeof(*suspect));
	if (!suspect)
		return;

	suspect->thread = thread;
	suspect->pid = thread->listed.process->pid;
	suspect->tid = thread->listed.tid;
	suspect->sleep = *sleep;
	suspect->start_ns = thread->moved_ns;
	suspect->timer.allowed_ns = suspects->deadline_ns;
	proc_read_line(suspect->pid, "comm", suspect->comm, sizeof(suspect->comm));
	LIST_INSERT_HEAD(&suspects->list, suspect, link);
	thread->suspect = suspect;
}

/* For a thread that has not run since the last look. */
static void classify(struct suspects *suspects, struct watched *thread, struct sleep *sleep)
{
	sleep_locate(thread->listed.tid, sleep);
	if (sleep_is_for_store(sleep, CALL_FILES))
		raise_suspicion(suspects, thread, sleep);
	else
		thread->acquitted = true;
}

/* Whether a suspect that has run may have woken although nothing had come. */
static bool may_wait_on(struct watched *thread, const struct sleep *sleep, int64_t now_ns)
{
	struct suspect *suspect = thread->suspect;
	int64_t pause_ns = now_ns - thread->moved_ns;
	uint64_t wakes = sleep->sleeps - thread->sleeps;

	if (!suspect || (suspect->sleep.traits | sleep->traits) & SLEEP_STEADY)
		return false;
	if (sleep->traits & SLEEP_POLLS)
		return true;
	if (sleep_has_got_answers(sleep, wakes, pause_ns))
		return false;
	if (pause_ns < RETRY_GAP_NS)
		suspect->wakes += wakes;
	return suspect->wakes <= 1 + (uint64_t)((now_ns - suspect->start_ns) / WAKE_GAP_NS);
}

/* Where it may have woken for nothing, its facts must tell. */
static void note_movement(struct suspects *suspects, struct watched *thread, struct sleep *sleep)
{
	int64_t now_ns = clock_now_ns();

	sleep_locate(thread->listed.tid, sleep);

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
		raise_suspicion(suspects, thread, sleep);
	if (thread->suspect) {
		thread->suspect->sleep = *sleep;
		thread->suspect->stirred = restless || sleep->traits & SLEEP_POLLS;
		thread->suspect->awake_ns = 0;
	}
}

/* One that wakes only to wait again is now and then caught at it. */
static void note_running(struct watched *thread)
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

static void examine(struct suspects *suspects, struct watched *thread)
{
	struct sleep sleep = sleep_read(thread->listed.tid);

	if (sleep.state == 'R') {
		note_running(thread);
	} else if (sleep.switches != thread->switches || thread->moved_ns == 0 ||
		   (thread->suspect && sleep.traits & SLEEP_STOPPED)) {
		note_movement(suspects, thread, &sleep);
	} else if (thread->suspect && !thread->suspect->known && !*thread->suspect->sleep.wchan) {
		/* The kernel gives no wchan for a thread that has not left the run queue yet. */
		drop_suspect(thread);
		classify(suspects, thread, &sleep);
	} else if (thread->suspect) {
		thread->suspect->confirmed |= thread->suspect->known;
	} else if (!thread->acquitted) {
		classify(suspects, thread, &sleep);
	}
}

void suspects_recheck(struct suspects *suspects, struct suspect *suspect)
{
	struct watched *thread = suspect->thread;

	examine(suspects, thread);
	thread->listed.process->settled &= thread->suspect != NULL;
}

void suspects_discount(struct suspects *suspects, int64_t unseen_ns)
{
	int64_t now_ns = clock_now_ns();

	JOB_EACH_PROCESS(&suspects->job, struct job_process, process)
		JOB_EACH_THREAD(process, struct watched, thread)
			if (thread->moved_ns)
				thread->moved_ns = MIN(thread->moved_ns + unseen_ns, now_ns);
	EACH_SUSPECT(suspects, suspect) {
		suspect->timer.suspended_ns =
			MIN(suspect->timer.suspended_ns + unseen_ns, now_ns - suspect->start_ns);
		if (suspect->excused_ns)
			suspect->excused_ns = MIN(suspect->excused_ns + unseen_ns, now_ns);
	}
}

static void visit(struct job *job, struct job_process *process, pid_t tid)
{
	struct watched *thread = job_get_thread(job, process->pid, tid);

	if (!thread)
		return;
	examine(CONTAINER_OF(job, struct suspects, job), thread);
	process->settled &= thread->acquitted || (thread->suspect && !thread->suspect->awake_ns);
}

void suspects_look(struct suspects *suspects, const pid_t *roots, size_t count)
{
	struct job *job = &suspects->job;

	job_look(job, roots, count);
	JOB_EACH_PROCESS(job, struct job_process, process) {
		JOB_EACH_THREAD(process, struct watched, thread) {
			if (!job_has_lost(job, &thread->listed))
				continue;
			drop_suspect(thread);
			job_remove_thread(job, &thread->listed);
		}
	}
}

int suspects_init(struct suspects *suspects, int64_t deadline_ns)
{
	*suspects = (struct suspects){
		.job = {.process_size = sizeof(struct job_process),
			.thread_size = sizeof(struct watched),
			.visit = visit},
		.deadline_ns = deadline_ns,
	};
	return job_init(&suspects->job);
}

void suspects_destroy(struct suspects *suspects)
{
	EACH_SUSPECT(suspects, suspect)
		free(suspect);
	job_destroy(&suspects->job);
}
