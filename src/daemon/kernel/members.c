#include "daemon/kernel/members.h"

#include <stdio.h>

#include "base/aside.h"

static void add_thread(struct job *job, struct job_process *process, pid_t tid)
{
	pid_t pid = process->pid;
	struct member_thread *thread =
		members_get_thread(CONTAINER_OF(job, struct members, job), pid, tid);
	struct member *member = thread ? member_of(thread) : NULL;
	char comm[sizeof(member->process.comm) + 1];

	if (member && (pid == tid || !*member->process.comm) &&
	    proc_read_line(pid, "comm", comm, sizeof(comm)) == 0)
		member_rename(member, comm);
}

int members_init(struct members *members, struct recorder *recorder)
{
	*members = (struct members){
		.recorder = recorder,
		.sched = recorder->categories & CATEGORY_BIT(CATEGORY_SCHED),
		.vm = recorder->categories & CATEGORY_BIT(CATEGORY_VM),
		.job = {.process_size = sizeof(struct member),
			.thread_size = sizeof(struct member_thread),
			.visit = add_thread},
		.names = {recorder->setup, INTERN_OF(char)},
		.known_ns = clock_now_ns(),
	};
	return job_init(&members->job);
}

void members_destroy(struct members *members)
{
	EACH_MEMBER(members, member)
		EACH_THREAD(member, thread)
			members_forget(members, thread);
	job_destroy(&members->job);
	intern_free(&members->names.kept);
}

struct member *members_find(struct members *members, pid_t pid)
{
	struct member *member = job_find_process(&members->job, pid);

	return member && member->process.pid ? member : NULL;
}

struct member_thread *members_get_thread(struct members *members, pid_t pid, pid_t tid)
{
	struct member_thread *thread = job_get_thread(&members->job, pid, tid);
	struct member *member = thread ? member_of(thread) : NULL;

	if (member && !member->process.pid) {
		member->process =
			(struct record_process){.pid = pid, .rank = NO_RANK, .uid = getuid()};
		member->found_ns = members->known_ns;
	}
	return thread;
}

static void forget_member(struct members *members, struct member *member)
{
	const struct recorder *recorder = members->recorder;

	/* It came and went unseen, and so passes for what its parent was. */
	if (!member->announced && !member->is_ours && !recorder->forsaken && *member->process.comm)
		callers_announce(recorder->setup->callers, recorder->feed, &member->process,
				 member->found_ns);
	aside_drop(member->identification);
	free(member->mappings.list);
	memset(&member->listed + 1, 0, sizeof(*member) - sizeof(member->listed));
}

void members_forget(struct members *members, struct member_thread *thread)
{
	struct member *member = member_of(thread);
	struct subject of_sched = members_subject(members, thread, CATEGORY_SCHED);
	struct subject of_vm = members_subject(members, thread, CATEGORY_VM);

	stretches_flush(&thread->stretches, &of_sched);
	faults_flush(&thread->faults, &of_vm);
	job_remove_thread(&members->job, &thread->listed);
	if (LIST_EMPTY(&member->listed.threads))
		forget_member(members, member);
}

/* Until it has become the command, a launcher's child bears the launcher's name. */
static bool is_our_name(const char *comm)
{
	return strcmp(comm, "flowfs") == 0 || strcmp(comm, "signal-witness") == 0;
}

void member_rename(struct member *member, const char *comm)
{
	if (strcmp(member->process.comm, comm) == 0)
		return;
	snprintf(member->process.comm, sizeof(member->process.comm), "%s", comm);
	member->is_ours = is_our_name(comm);
	member->identify_at_ns = 0;

	/* What was forbidden of the old program may be allowed of this one. */
	EACH_THREAD(member, thread)
		thread->tried = false;
}

struct subject members_subject(const struct members *members, const struct member_thread *thread,
			       enum category category)
{
	const struct member *member = member_of(thread);
	bool wanted = (category == CATEGORY_VM ? members->vm : members->sched) &&
		      !member->is_ours && !members->recorder->forsaken;

	return (struct subject){wanted ? members->recorder->feed : NULL, member->process.pid,
				thread->listed.tid, member->process.rank};
}
