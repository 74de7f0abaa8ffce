/*
 * A process's environment and maps wait for its address space, which a fault on a hung store may
 * hold. So each lookup has a thread of its own, which can be left behind.
 */
#include "base/thread.h"
#include "kernel/members.h"

#define MOST_RUNNING 64

/* A young process may become another program under the same name, so it is looked up again. */
#define YOUTH_NS (2 * NS_PER_S)
#define AGAIN_NS (50 * NS_PER_MS)

struct lookup {
	struct shift *shift;
	pid_t tid;
	int64_t found_ns;
	unsigned execs;
	bool wants_maps;
	atomic_int users;

	bool done;
	bool identified;
	struct caller caller;
	char *maps;
};

/* Shared by all lookups, which may outlive whoever started them. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static atomic_uint running;

void lookup_drop(struct lookup *lookup)
{
	if (!lookup || atomic_fetch_sub(&lookup->users, 1) > 1)
		return;
	free(lookup->maps);
	free(lookup);
}

static void *look_up(void *argument)
{
	struct lookup *lookup = argument;
	struct shift *shift = lookup->shift;

	if (proc_has_code(lookup->tid)) {
		callers_identify(shift->setup->callers, shift->feed, lookup->tid, lookup->found_ns,
				 false, NULL, &lookup->caller);
		lookup->identified = *lookup->caller.process.comm;
	}
	if (lookup->identified && lookup->wants_maps)
		proc_read(lookup->tid, "maps", &lookup->maps);

	pthread_mutex_lock(&lock);
	lookup->done = true;
	running--;
	pthread_cond_broadcast(&ended);
	pthread_mutex_unlock(&lock);
	lookup_drop(lookup);
	shift_drop(shift);
	return NULL;
}

/* The main thread may have ended. */
static pid_t living_thread(const struct member *member)
{
	EACH_THREAD(member, thread)
		if (!thread->exited && !thread->gone)
			return thread->tid;
	return member->process.pid;
}

static bool start(struct members *members, struct member *member, int64_t now_ns)
{
	struct lookup *lookup = running < MOST_RUNNING ? malloc(sizeof(*lookup)) : NULL;
	if (!lookup)
		return false;

	*lookup = (struct lookup){
		.shift = members->shift,
		.tid = living_thread(member),
		.found_ns = members->known_ns,
		.execs = member->execs,
		.wants_maps = member->needs_maps,
		.users = 2,
	};
	running++;
	shift_hold(members->shift);
	if (thread_start(NULL, "flowfs-lookup", look_up, lookup) < 0) {
		running--;
		shift_drop(members->shift);
		free(lookup);
		return false;
	}

	int64_t age_ns = now_ns - member->found_ns;
	member->lookup = lookup;
	member->needs_maps = false;
	member->look_up_at_ns = age_ns < YOUTH_NS ? now_ns + MAX(3 * age_ns, AGAIN_NS) : INT64_MAX;
	return true;
}

static void collect(struct members *members, struct member *member, int64_t until_ns)
{
	struct lookup *lookup = member->lookup;

	pthread_mutex_lock(&lock);
	while (!lookup->done && thread_wait_until(&ended, &lock, until_ns))
		;
	bool done = lookup->done;
	pthread_mutex_unlock(&lock);
	if (!done)
		return;

	if (lookup->identified && lookup->caller.process.pid == member->process.pid) {
		/* The name that we have may be newer. */
		memcpy(lookup->caller.process.comm, member->process.comm,
		       sizeof(member->process.comm));
		member->process = lookup->caller.process;
		member->announced = true;
	} else {
		member->needs_maps |= lookup->wants_maps;
	}
	if (lookup->maps && lookup->execs == member->execs)
		mappings_parse(&member->mappings, &members->names, lookup->maps);
	lookup_drop(lookup);
	member->lookup = NULL;
}

void members_look_up(struct members *members, int64_t patience_ns)
{
	int64_t now_ns = clock_now_ns();
	bool started = false;

	EACH_MEMBER(members, member) {
		if (member->lookup)
			collect(members, member, 0);
		if (!member->lookup && !member->is_ours &&
		    (member->needs_maps || member->look_up_at_ns <= now_ns))
			started |= start(members, member, now_ns);
	}
	EACH_MEMBER(members, member)
		if (started && member->lookup)
			collect(members, member, now_ns + patience_ns);
}
