/* Finds the rank and the mappings of each process, on threads that can be left behind. */
#include "base/aside.h"
#include "daemon/kernel/members.h"

#define MOST_RUNNING 64

/* A young process may become another program under the same name, so it is identified again. */
#define YOUTH_NS (2 * NS_PER_S)
#define AGAIN_NS (50 * NS_PER_MS)

struct identification {
	struct recorder *recorder;
	pid_t tid;
	int64_t found_ns;
	unsigned execs;
	bool wants_maps;

	bool identified;
	struct caller caller;
	char *maps;
};

static void release(void *task)
{
	free(((struct identification *)task)->maps);
}

static void identify(void *task)
{
	struct identification *identification = task;
	struct recorder *recorder = identification->recorder;

	if (proc_has_code(identification->tid)) {
		callers_identify(recorder->setup->callers, recorder->feed, identification->tid,
				 identification->found_ns, false, NULL, &identification->caller);
		identification->identified = *identification->caller.process.comm;
	}
	if (identification->identified && identification->wants_maps)
		proc_read(identification->tid, "maps", &identification->maps);
	recorder_drop(recorder);
}

/* The main thread may have ended. */
static pid_t living_thread(const struct member *member)
{
	EACH_THREAD(member, thread)
		if (!thread->exited && !thread->gone)
			return thread->listed.tid;
	return member->process.pid;
}

static bool start(struct members *members, struct member *member, int64_t now_ns)
{
	static struct aside_kind kind = {.thread = "flowfs-identify",
					 .most = MOST_RUNNING,
					 .run = identify,
					 .release = release};
	const struct identification task = {
		.recorder = members->recorder,
		.tid = living_thread(member),
		.found_ns = members->known_ns,
		.execs = member->execs,
		.wants_maps = member->needs_maps,
	};

	recorder_hold(members->recorder);
	member->identification = aside_start(&kind, &task, sizeof(task), 0);
	if (!member->identification) {
		recorder_drop(members->recorder);
		return false;
	}

	int64_t age_ns = now_ns - member->found_ns;
	member->needs_maps = false;
	member->identify_at_ns = age_ns < YOUTH_NS ? now_ns + MAX(3 * age_ns, AGAIN_NS) : INT64_MAX;
	return true;
}

static void collect(struct members *members, struct member *member, int64_t until_ns)
{
	struct identification *identification = member->identification;

	if (!aside_wait(identification, until_ns))
		return;

	if (identification->identified &&
	    identification->caller.process.pid == member->process.pid) {
		/* The name that we have may be newer. */
		memcpy(identification->caller.process.comm, member->process.comm,
		       sizeof(member->process.comm));
		member->process = identification->caller.process;
		member->announced = true;
	} else {
		member->needs_maps |= identification->wants_maps;
	}
	if (identification->maps && identification->execs == member->execs)
		mappings_parse(&member->mappings, &members->names, identification->maps);
	aside_drop(identification);
	member->identification = NULL;
}

void members_identify(struct members *members, int64_t patience_ns)
{
	int64_t now_ns = clock_now_ns();
	bool started = false;

	EACH_MEMBER(members, member) {
		if (member->identification)
			collect(members, member, 0);
		if (!member->identification && !member->is_ours &&
		    (member->needs_maps || member->identify_at_ns <= now_ns))
			started |= start(members, member, now_ns);
	}
	EACH_MEMBER(members, member)
		if (started && member->identification)
			collect(members, member, now_ns + patience_ns);
}
