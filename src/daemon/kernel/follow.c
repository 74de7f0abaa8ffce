/* What a thread did, from perf's events. */
#include "daemon/kernel/members.h"

static void enter(struct member_thread *thread, enum thread_state was, enum thread_state state,
		  int64_t time_ns)
{
	/* A sample has accounted for it. */
	if (time_ns < thread->since_ns)
		return;
	stretches_note(&thread->stretches,
		       &(struct stretch){thread->since_ns, time_ns - thread->since_ns, was,
					 PRECISION_EXACT});
	thread->state = state;
	thread->since_ns = time_ns;
}

void follow_until(struct member_thread *thread, int64_t time_ns)
{
	enter(thread, thread->state, thread->state, time_ns);
}

void follow_begin(struct member_thread *thread, enum source source)
{
	thread->source = source;
	thread->state = thread->before.awake ? STATE_RUNNING : STATE_WAITING;
	thread->since_ns = thread->before.time_ns;
	thread->owed_run_ns = thread->owed_delay_ns = 0;
}

void follow_settle(struct members *members, struct member_thread *thread, int64_t now_ns)
{
	struct subject of_sched = members_subject(members, thread, CATEGORY_SCHED);
	struct subject of_vm = members_subject(members, thread, CATEGORY_VM);

	if (thread->before.time_ns && thread->now.time_ns)
		thread->owed_delay_ns += thread->now.delay_ns - thread->before.delay_ns;
	thread->before = thread->now;
	if (now_ns - thread->since_ns >= LONGEST_STRETCH_NS)
		follow_until(thread, now_ns);
	thread->owed_delay_ns =
		stretches_settle(&thread->stretches, &of_sched, thread->owed_delay_ns);
	faults_settle(&thread->faults, &of_vm, now_ns);
}

void follow_recover(struct members *members, struct member_thread *thread)
{
	struct subject subject = members_subject(members, thread, CATEGORY_SCHED);
	enum source source = thread->source;
	bool vm = members->vm;

	if (!thread->before.time_ns || thread->gone)
		return;
	follow_until(thread, thread->before.time_ns);
	stretches_settle(&thread->stretches, &subject, 0);
	thread->before.time_ns = thread->since_ns;
	thread->before.awake = true;
	thread->before.sleeps = UINT64_MAX;

	/* The faults that did arrive are not counted twice. */
	members->vm = false;
	thread->source = SOURCE_PROC;
	thread->owed_delay_ns = 0;
	sample_take(members, thread);
	sample_account(members, thread);
	members->vm = vm;
	follow_begin(thread, source);
	if (thread->gone)
		thread->state = STATE_RUNNING;
}

static void be_born(struct members *members, struct member_thread *thread,
		    const struct event *event)
{
	struct member *member = member_of(thread);
	const struct member *parent = members_find(members, event->parent);

	thread->exited = false;
	thread->before = (struct sample){.time_ns = event->time_ns, .awake = true};
	follow_begin(thread, SOURCE_FAMILY);
	thread->state = STATE_RUNNABLE;
	if (event->pid != event->tid || !parent || parent == member)
		return;

	if (!member->announced) {
		member->process = parent->process;
		member->process.pid = event->pid;
		member->found_ns = event->time_ns;
	}
	member_rename(member, parent->process.comm);
	member->is_ours = parent->is_ours;
	member->needs_maps = members->vm && (parent->needs_maps || parent->identification);
	mappings_copy(&member->mappings, &parent->mappings);
}

static void leave(struct members *members, struct member_thread *thread, int64_t time_ns)
{
	enter(thread, STATE_RUNNING, STATE_WAITING, time_ns);
	follow_settle(members, thread, time_ns);
	thread->exited = true;
	thread->source = SOURCE_PROC;
	thread->before.time_ns = thread->now.time_ns = 0;
	thread->owed_delay_ns = 0;
}

static void take_name(struct member_thread *thread, const struct event *event)
{
	struct member *member = member_of(thread);

	if (event->kind == EVENT_EXEC) {
		member->execs++;
		member->mappings.count = 0;
		member->identify_at_ns = 0;
	}
	if (event->tid != event->pid)
		return;

	/* What a launcher's child did before it became the command is not the job's. */
	if (member->is_ours) {
		follow_until(thread, event->time_ns);
		stretches_flush(&thread->stretches, &(struct subject){0});
		faults_flush(&thread->faults, &(struct subject){0});
		thread->before = thread->now;
	}
	member_rename(member, event->comm);
}

static void take_map(struct members *members, struct member *member, const struct event_map *map)
{
	mappings_put(&member->mappings,
		     &(struct mapping){map->start, map->start + map->length, (int64_t)map->offset,
				       file_names_get(&members->names, map->device, map->name)});
}

static void take_fault(struct members *members, struct member_thread *thread,
		       const struct event *event)
{
	struct subject subject = members_subject(members, thread, CATEGORY_VM);

	(event->kind == EVENT_FAULT ? faults_begin : faults_end_major)(
		&thread->faults, &subject, &member_of(thread)->mappings, event->address,
		event->time_ns);
}

/* Whether the event comes from the tap that counts for this thread. */
static bool is_heard(struct member_thread *thread, const struct event *event)
{
	if (thread->exited)
		return false;
	if (thread->source == SOURCE_PROC && event->inherited) {
		/* The news of its birth was lost. */
		thread->before = (struct sample){.time_ns = event->time_ns, .awake = true};
		follow_begin(thread, SOURCE_FAMILY);
		thread->before.time_ns = 0;
	}
	return thread->source == (event->inherited ? SOURCE_FAMILY : SOURCE_OWN_TAP);
}

void follow_event(void *context, const struct event *event)
{
	struct members *members = context;

	/* A thread's own tap tells of its children, but nothing more of them. */
	if (event->pid <= 0 || event->tid <= 0 || (event->kind == EVENT_BIRTH && !event->inherited))
		return;

	struct member_thread *thread = members_get_thread(members, event->pid, event->tid);
	if (!thread || (event->kind != EVENT_BIRTH && !is_heard(thread, event)))
		return;

	switch ((enum event_kind)event->kind) {
	case EVENT_SWITCH_IN:
		enter(thread, thread->state == STATE_WAITING ? STATE_WAITING : STATE_RUNNABLE,
		      STATE_RUNNING, event->time_ns);
		break;
	case EVENT_PREEMPTED:
		enter(thread, STATE_RUNNING, STATE_RUNNABLE, event->time_ns);
		break;
	case EVENT_SLEEP:
		enter(thread, STATE_RUNNING, STATE_WAITING, event->time_ns);
		break;
	case EVENT_FAULT:
	case EVENT_MAJOR_END:
		take_fault(members, thread, event);
		break;
	case EVENT_BIRTH:
		be_born(members, thread, event);
		break;
	case EVENT_EXIT:
		leave(members, thread, event->time_ns);
		break;
	case EVENT_NAME:
	case EVENT_EXEC:
		take_name(thread, event);
		break;
	case EVENT_MAP:
		take_map(members, member_of(thread), event->map);
		break;
	}
}
