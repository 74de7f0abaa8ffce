/*
 * The categories sched and vm. Each round finds the job's threads, samples them, takes in what the
 * taps have heard, and taps the threads that have none. Those that cannot have one stay sampled.
 */
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "daemon/kernel/members.h"

#define PERIOD_NS (20 * NS_PER_MS)
#define LONGEST_PERIOD_NS NS_PER_S
#define EAGER_PERIOD_NS (500 * NS_PER_US) /* doubles with each round */

/* For ranks and mappings. A window's start waits longer, so that its first records have them. */
#define IDENTIFY_NS (20 * NS_PER_MS)
#define FIRST_IDENTIFY_NS (250 * NS_PER_MS)

/* Rounds are spaced so that reading /proc takes one part in this many of a core. */
#define CORE_SHARE 40

#define MOST_EVENTS 100000

/* More threads than this, times the CPUs, get no taps for their families. */
#define MANY_FAMILIES 256

struct sampler {
	struct recorder *recorder;
	struct members members;
	struct perf *perf; /* null where it is forbidden */
	int poll_fd;
	uint64_t lost;   /* events, as far as the trace has been told */
	bool overflowed; /* ever: a thread may then be in a family without our knowing */
	bool told_untapped;
	int64_t eager_ns;
	int64_t cost_ns; /* of reading /proc in the last round */
};

static void find_threads(struct sampler *sampler)
{
	const struct kernel_setup *setup = sampler->recorder->setup;
	struct pids listed = {0};

	setup->list(setup->context, &listed);
	for (size_t i = 0; i < listed.count; i++) {
		pid_t pid = listed.list[i];

		if (!setup->descendants) {
			job_add(&sampler->members.job, pid);
			continue;
		}

		struct member_thread *thread = members_get_thread(&sampler->members, pid, pid);
		if (thread)
			member_rename(member_of(thread), "flowfs");
	}
	job_look(&sampler->members.job, listed.list, setup->descendants ? listed.count : 0);
	job_sweep(&sampler->members.job, NULL, NULL);
	free(listed.list);
}

/* One system call shows that none of a process's threads has run. */
static void take_samples(struct members *members)
{
	EACH_MEMBER(members, member) {
		int64_t cpu_ns = proc_cpu_ns(member->process.pid);
		bool idle = cpu_ns > 0 && cpu_ns == member->cpu_ns;

		member->cpu_ns = cpu_ns;
		EACH_THREAD(member, thread) {
			if (idle && thread->before.time_ns && !thread->exited)
				sample_take_idle(thread);
			else
				sample_take(members, thread);
		}
	}
}

static void count_losses(struct sampler *sampler)
{
	uint64_t lost = perf_lost(sampler->perf);

	if (lost <= sampler->lost || sampler->recorder->forsaken)
		return;
	if (sampler->lost == 0)
		log_message(
			sampler->recorder->setup->log,
			"the kernel's events come faster than they are read, and some are dropped; a higher ulimit -l gives them more room");
	trace_lost_records(sampler->recorder->feed, lost - sampler->lost);
	sampler->lost = lost;
}

static void hear_taps(struct sampler *sampler, int64_t until_ns)
{
	struct members *members = &sampler->members;

	perf_drain(sampler->perf);
	if (perf_take_overflow(sampler->perf)) {
		sampler->overflowed = true;
		EACH_MEMBER(members, member) {
			member->needs_maps = members->vm;
			EACH_THREAD(member, thread)
				if (thread->source != SOURCE_PROC)
					follow_recover(members, thread);
		}
	}
	perf_deliver(sampler->perf, until_ns, follow_event, members);
	count_losses(sampler);
}

static void account(struct sampler *sampler, int64_t now_ns)
{
	struct members *members = &sampler->members;

	EACH_MEMBER(members, member) {
		EACH_THREAD(member, thread) {
			if (thread->source == SOURCE_PROC)
				sample_account(members, thread);
			else
				follow_settle(members, thread, now_ns);
			if (thread->own_tap && (thread->gone || thread->exited)) {
				perf_untap(sampler->perf, thread->own_tap);
				thread->own_tap = NULL;
			}
			if (thread->gone)
				members_forget(members, thread);
		}
	}
}

/* Of one that has run, the news of its birth in a family would have come by now. */
static bool wants_tap(const struct member_thread *thread)
{
	return thread->source == SOURCE_PROC && !thread->tried && !thread->exited &&
	       thread->before.time_ns && (thread->before.turns > 0 || !thread->before.awake) &&
	       strcmp(member_of(thread)->process.comm, "signal-witness") != 0;
}

static void tap(struct sampler *sampler, struct member_thread *thread, bool family)
{
	struct members *members = &sampler->members;
	struct member *member = member_of(thread);

	thread->tried = true;
	family = family && perf_tap_family(sampler->perf, thread->listed.tid);
	if (!family && !member->is_ours)
		thread->own_tap = perf_tap_thread(sampler->perf, thread->listed.tid);

	sample_take(members, thread);
	sample_account(members, thread);
	if ((family || thread->own_tap) && !thread->gone) {
		follow_begin(thread, family ? SOURCE_FAMILY : SOURCE_OWN_TAP);
		member->needs_maps = members->vm;
	} else if (!thread->gone && !member->is_ours && !sampler->told_untapped &&
		   proc_has_code(thread->listed.tid)) {
		sampler->told_untapped = true;
		log_message(
			sampler->recorder->setup->log,
			"note: thread %d is sampled from /proc, as others may be: perf events are forbidden for it, or beyond ulimit -n or ulimit -l",
			thread->listed.tid);
	}
}

static void tap_threads(struct sampler *sampler)
{
	size_t count = 0;

	EACH_MEMBER(&sampler->members, member)
		EACH_THREAD(member, thread)
			count += wants_tap(thread);

	bool families = sampler->recorder->setup->descendants && !sampler->overflowed &&
			(count <= 2 || count * perf_cpus(sampler->perf) <= MANY_FAMILIES);
	EACH_MEMBER(&sampler->members, member)
		EACH_THREAD(member, thread)
			if (wants_tap(thread) && !sampler->recorder->ending)
				tap(sampler, thread, families);
}

/* Samples come before events, so that no delay is counted whose stretch has not arrived. */
static int64_t make_round(struct sampler *sampler)
{
	struct members *members = &sampler->members;
	int64_t began_ns = clock_now_ns();
	int64_t cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

	find_threads(sampler);
	take_samples(members);
	sampler->cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;

	int64_t now_ns = clock_now_ns();
	members_identify(members, members->rounds ? IDENTIFY_NS : FIRST_IDENTIFY_NS);
	if (sampler->perf)
		hear_taps(sampler, now_ns);
	account(sampler, now_ns);
	if (sampler->perf)
		tap_threads(sampler);
	members->known_ns = began_ns;
	members->rounds++;
	return now_ns;
}

static void rest(struct sampler *sampler)
{
	struct recorder *recorder = sampler->recorder;
	int64_t period_ns = MIN(MAX(sampler->cost_ns * CORE_SHARE, PERIOD_NS), LONGEST_PERIOD_NS);

	if (sampler->eager_ns && sampler->eager_ns < period_ns)
		period_ns = sampler->eager_ns;
	sampler->eager_ns = sampler->eager_ns < PERIOD_NS ? 2 * sampler->eager_ns : 0;

	for (int64_t until_ns = clock_now_ns() + period_ns; !recorder->ending;) {
		int64_t left_ns = until_ns - clock_now_ns();
		struct epoll_event woken[64];
		eventfd_t ignored;

		if (atomic_exchange(&recorder->expecting, false)) {
			sampler->eager_ns = EAGER_PERIOD_NS;
			return;
		}
		if (left_ns <= 0)
			return;
		if (epoll_wait(sampler->poll_fd, woken, COUNT_OF(woken),
			       (int)howmany(left_ns, NS_PER_MS)) <= 0)
			continue;
		eventfd_read(recorder->wake_fd, &ignored);
		if (sampler->perf && perf_drain(sampler->perf) > MOST_EVENTS)
			return;
	}
}

static void watch_job(struct sampler *sampler)
{
	struct recorder *recorder = sampler->recorder;
	struct members *members = &sampler->members;
	struct error why;

	members->sched &= strcmp(kernel_method(CATEGORY_SCHED, &why), "none") != 0;
	if (!members->sched && recorder->categories & CATEGORY_BIT(CATEGORY_SCHED))
		log_message(recorder->setup->log, "the category sched records nothing: %s",
			    why.text);
	if (perf_probe(&why) == 0)
		sampler->perf = perf_new(recorder, sampler->poll_fd);

	int64_t now_ns = make_round(sampler);
	members_identify(members, FIRST_IDENTIFY_NS); /* the mappings of those just tapped */
	recorder_reach(recorder, RECORDER_WATCHING);
	for (bool last = false; !last; now_ns = make_round(sampler)) {
		rest(sampler);
		last = recorder->ending;
	}
	EACH_MEMBER(members, member)
		EACH_THREAD(member, thread)
			if (thread->source != SOURCE_PROC)
				follow_until(thread, now_ns);
}

void sampler_work(struct recorder *recorder)
{
	AUTO_CLOSE int poll_fd = epoll_create1(EPOLL_CLOEXEC);
	struct sampler sampler = {.recorder = recorder, .poll_fd = poll_fd};
	struct epoll_event woken = {.events = EPOLLIN};

	if (members_init(&sampler.members, recorder) == 0 &&
	    epoll_ctl(poll_fd, EPOLL_CTL_ADD, recorder->wake_fd, &woken) == 0)
		watch_job(&sampler);
	else
		log_message(recorder->setup->log,
			    "out of memory or descriptors: the trace will lack sched and vm");
	members_destroy(&sampler.members);

	/* Closing many counters takes a while, which nobody has to wait for. */
	recorder_reach(recorder, RECORDER_WRITTEN);
	perf_free(sampler.perf);
}
