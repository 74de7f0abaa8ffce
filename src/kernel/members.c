#include "kernel/members.h"

#include <stdio.h>

#include "base/aside.h"

/* A bijection, so equal hashes are equal keys. */
static uint64_t key_of(pid_t id, bool is_thread)
{
	return hash_mix(0, 2 * (uint64_t)id + is_thread);
}

int members_init(struct members *members, struct shift *shift)
{
	*members = (struct members){
		.shift = shift,
		.sched = shift->categories & CATEGORY_BIT(CATEGORY_SCHED),
		.vm = shift->categories & CATEGORY_BIT(CATEGORY_VM),
		.names = {shift->setup, INTERN_OF(char)},
		.known_ns = clock_now_ns(),
	};
	return hash_init(&members->index);
}

void members_destroy(struct members *members)
{
	EACH_MEMBER(members, member)
		EACH_THREAD(member, thread)
			members_forget(members, thread);
	hash_destroy(&members->index);
	intern_free(&members->names.kept);
}

struct member *members_find(struct members *members, pid_t pid)
{
	struct hash_link *found = hash_first(&members->index, key_of(pid, false));

	return found ? CONTAINER_OF(found, struct member, index) : NULL;
}

static struct member *get_member(struct members *members, pid_t pid)
{
	struct member *member = members_find(members, pid);
	if (member)
		return member;

	member = calloc(1, sizeof(*member));
	if (!member)
		return NULL;
	member->process = (struct record_process){.pid = pid, .rank = NO_RANK, .uid = getuid()};
	member->found_ns = members->known_ns;
	hash_insert(&members->index, &member->index, key_of(pid, false));
	LIST_INSERT_HEAD(&members->list, member, link);
	return member;
}

struct member_thread *members_get_thread(struct members *members, pid_t pid, pid_t tid)
{
	struct hash_link *found = hash_first(&members->index, key_of(tid, true));
	if (found)
		return CONTAINER_OF(found, struct member_thread, index);

	struct member_thread *thread = calloc(1, sizeof(*thread));
	struct member *member = thread ? get_member(members, pid) : NULL;
	if (!member) {
		free(thread);
		return NULL;
	}
	thread->member = member;
	thread->tid = tid;
	hash_insert(&members->index, &thread->index, key_of(tid, true));
	LIST_INSERT_HEAD(&member->threads, thread, link);
	return thread;
}

static void forget_member(struct members *members, struct member *member)
{
	const struct shift *shift = members->shift;

	/* It came and went unseen, and so passes for what its parent was. */
	if (!member->announced && !member->is_ours && !shift->forsaken && *member->process.comm)
		callers_announce(shift->setup->callers, shift->feed, &member->process,
				 member->found_ns);
	aside_drop(member->identification);
	hash_remove(&members->index, &member->index);
	LIST_REMOVE(member, link);
	free(member->mappings.list);
	free(member);
}

void members_forget(struct members *members, struct member_thread *thread)
{
	struct member *member = thread->member;
	struct subject of_sched = members_subject(members, thread, CATEGORY_SCHED);
	struct subject of_vm = members_subject(members, thread, CATEGORY_VM);

	stretches_flush(&thread->stretches, &of_sched);
	faults_flush(&thread->faults, &of_vm);
	hash_remove(&members->index, &thread->index);
	LIST_REMOVE(thread, link);
	free(thread);
	if (LIST_EMPTY(&member->threads))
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
	const struct member *member = thread->member;
	bool wanted = (category == CATEGORY_VM ? members->vm : members->sched) &&
		      !member->is_ours && !members->shift->forsaken;

	return (struct subject){wanted ? members->shift->feed : NULL, member->process.pid,
				thread->tid, member->process.rank};
}
