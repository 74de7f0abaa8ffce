/* What a thread did, from the totals in /proc. */
#include <stdio.h>

#include "daemon/kernel/members.h"

static bool is_gone(ssize_t result)
{
	return result == -ENOENT || result == -ESRCH;
}

static void read_details(struct members *members, struct member_thread *thread)
{
	struct sample *sample = &thread->now;
	AUTO_FREE char *status = NULL;

	ssize_t r = proc_read(thread->listed.tid, "status", &status);
	if (r <= 0 || !status) {
		thread->gone |= is_gone(r);
		return;
	}

	char state = *proc_field(status, "State");
	thread->exited |= state == 'Z' || state == 'X';
	thread->gone |= state == 'Z' || state == 'X';
	sample->awake = state == 'R';
	sample->sleeps = strtoull(proc_field(status, "voluntary_ctxt_switches"), NULL, 10);
	if (members->vm)
		proc_read_faults(thread->listed.tid, &sample->minor, &sample->major);
}

void sample_take_idle(struct member_thread *thread)
{
	thread->now = thread->before;
	thread->now.time_ns = clock_now_ns();
}

void sample_take(struct members *members, struct member_thread *thread)
{
	struct sample *sample = &thread->now;
	char line[96];
	char *at = line;

	sample_take_idle(thread);
	int r = proc_read_line(thread->listed.tid, "schedstat", line, sizeof(line));
	if (r == 0) {
		sample->run_ns = strtoll(at, &at, 10);
		sample->delay_ns = strtoll(at, &at, 10);
		sample->turns = strtoull(at, &at, 10);
	}

	bool slept_on = r == 0 && thread->before.time_ns && !thread->before.awake &&
			sample->turns == thread->before.turns;
	if (r < 0 || (thread->source == SOURCE_PROC && !slept_on))
		read_details(members, thread);
	if (r < 0 && thread->gone)
		sample->time_ns = 0;
}

/* The kernel's totals lag: by a tick for a thread that runs, and until it runs for one that may. */
static void lay_out(struct members *members, struct member_thread *thread)
{
	const struct sample *before = &thread->before;
	const struct sample *now = &thread->now;
	struct subject subject = members_subject(members, thread, CATEGORY_SCHED);
	int64_t left_ns = now->time_ns - before->time_ns;
	int64_t shares_ns[STATE_COUNT];

	thread->owed_run_ns += now->run_ns - before->run_ns;
	thread->owed_delay_ns += now->delay_ns - before->delay_ns;
	shares_ns[STATE_RUNNING] = MAX(MIN(thread->owed_run_ns, left_ns), 0);
	left_ns -= shares_ns[STATE_RUNNING];

	bool never_slept = before->awake && now->awake && now->sleeps == before->sleeps;
	shares_ns[STATE_RUNNABLE] =
		never_slept ? left_ns : MAX(MIN(thread->owed_delay_ns, left_ns), 0);
	shares_ns[STATE_WAITING] = thread->gone ? 0 : left_ns - shares_ns[STATE_RUNNABLE];
	thread->owed_run_ns -= shares_ns[STATE_RUNNING];
	thread->owed_delay_ns -= shares_ns[STATE_RUNNABLE];

	/* What the kernel never counts, such as a hypervisor's share, must not hide later delays.
	 */
	if (!now->awake)
		thread->owed_delay_ns = MAX(thread->owed_delay_ns, 0);

	int64_t start_ns = before->time_ns;
	bool woke = !before->awake && now->awake;
	for (int i = 0; i < STATE_COUNT; i++) {
		enum thread_state state = woke ? STATE_COUNT - 1 - i : i;

		stretches_add(
			&thread->stretches, &subject,
			(struct stretch){start_ns, shares_ns[state], state, PRECISION_SAMPLED});
		start_ns += shares_ns[state];
	}
}

static void count_faults(struct members *members, struct member_thread *thread)
{
	const struct sample *before = &thread->before;
	const struct sample *now = &thread->now;
	struct subject subject = members_subject(members, thread, CATEGORY_VM);
	struct record_fault fault = {
		.start_ns = before->time_ns,
		.dur_ns = now->time_ns - before->time_ns,
		.count = now->minor + now->major - before->minor - before->major,
		.major = now->major - before->major,
		.sampled = true,
	};

	if (fault.count > 0 && now->minor >= before->minor && now->major >= before->major)
		trace_fault(&subject, &fault);
}

void sample_account(struct members *members, struct member_thread *thread)
{
	int64_t busy_ns = thread->now.run_ns + thread->now.delay_ns;

	if (!thread->now.time_ns)
		return;

	/* Its totals fit in the time since the last round, in which it was probably born. */
	if (!thread->before.time_ns && !thread->exited && members->rounds > 0 &&
	    thread->now.time_ns - busy_ns >= members->known_ns)
		thread->before = (struct sample){.time_ns = thread->now.time_ns - busy_ns};
	if (thread->before.time_ns) {
		lay_out(members, thread);
		count_faults(members, thread);
	}
	thread->before = thread->now;
}
