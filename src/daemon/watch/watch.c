#include "daemon/watch/watch.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/text.h"
#include "base/thread.h"
#include "daemon/watch/suspects.h"

#define LOOKS_PER_LIMIT 10
#define SHORTEST_PERIOD_NS (20 * NS_PER_MS)
#define LONGEST_PERIOD_NS NS_PER_S

/* Looks are spaced to take one part in this many of a core, once a small reserve is spent. */
#define CORE_SHARE 200
#define RESERVE_NS (20 * NS_PER_MS)
#define INQUIRY_COST_NS (150 * NS_PER_US)

#define INQUIRY_PATIENCE_NS (500 * NS_PER_MS)
#define MEMBER_SLOTS 1024

/* A record with the strings that it points to. */
struct sighting {
	struct record_blocked record;
	struct sleep sleep;
	char *strings;
};

struct watch {
	struct watch_setup setup;
	int64_t period_ns;
	int64_t notice_ns; /* from this age on a wait is looked into, and shown */
	pthread_t thread;
	struct suspects suspects;
	int64_t next_look_ns;
	int64_t cpu_ns;        /* the thread's processor time, when it was last taken */
	int64_t paid_until_ns; /* when the looks so far will have had their share of time */
	_Atomic pid_t members[MEMBER_SLOTS]; /* some of those added */

	/* Guards the rest. Never held while looking. */
	pthread_mutex_t lock;
	pthread_cond_t wake;
	bool quit;
	struct pids added;
	size_t newcomers; /* the last of those, which no look has taken in yet */
	struct sighting *sightings;
	size_t sighting_count;
};

static int64_t age_of(const struct suspect *suspect)
{
	return clock_now_ns() - suspect->start_ns - suspect->timer.suspended_ns;
}

/* Behind a request that times out, a thread gets one more deadline for the queue to drain. */
static int64_t missed_at(const struct suspect *suspect)
{
	const struct timer *timer = &suspect->timer;

	return timer_reaches(timer,
			     MAX(suspect->start_ns, suspect->excused_ns - timer->suspended_ns),
			     suspect->missed ? 0 : timer->allowed_ns);
}

static int64_t report_at(const struct watch *watch, const struct suspect *suspect)
{
	int64_t slow_ns = timer_slow_at(&suspect->timer, suspect->start_ns, watch->setup.slow_ns);
	int64_t timeout_ns = timer_timeout_at(&suspect->timer, suspect->start_ns);

	return MIN(MIN(slow_ns, timeout_ns), missed_at(suspect));
}

static int64_t attention_at(const struct watch *watch, const struct suspect *suspect)
{
	return suspect->known ? report_at(watch, suspect)
			      : timer_reaches(&suspect->timer, suspect->start_ns, watch->notice_ns);
}

static int64_t take_cpu_ns(struct watch *watch)
{
	int64_t spent_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - watch->cpu_ns;

	watch->cpu_ns += spent_ns;
	return spent_ns;
}

/* Puts the next look off until the processor time that was SPENT_NS is paid for. */
static void pay(struct watch *watch, int64_t spent_ns)
{
	watch->paid_until_ns = MAX(watch->paid_until_ns, clock_now_ns() - RESERVE_NS * CORE_SHARE) +
			       spent_ns * CORE_SHARE;
	watch->next_look_ns = MAX(watch->next_look_ns, watch->paid_until_ns);
}

/* A hung request in the directory of PATH, or in one above it, may hold that directory's lock. */
static bool shares_directory(const char *request_path, const char *path)
{
	size_t length = (size_t)(strrchr(request_path, '/') - request_path);

	return strncmp(request_path, path, length) == 0 && (path[length] == '/' || !path[length]);
}

struct matching {
	struct watch *watch;
	int64_t now_ns;
};

static void match_request(void *state, const struct watch_request *request)
{
	const struct matching *matching = state;
	struct watch *watch = matching->watch;
	bool hangs = request->age_ns >= watch->notice_ns;
	bool will_time_out =
		request->deadline_ns > 0 && request->deadline_ns <= watch->setup.deadline_ns;

	EACH_SUSPECT(&watch->suspects, suspect) {
		const char *path = suspect->facts.path;
		bool is_helper = suspect->pid == request->helped_pid && request->path &&
				 strcmp(request->path, path) == 0;

		if (suspect->tid == request->tid || is_helper) {
			suspect_start_over(suspect);
			continue;
		}
		if (!suspect->known || !request->path || suspect->sleep.state != 'D' ||
		    suspect->sleep.traits & SLEEP_STORE)
			continue;

		bool same = strcmp(request->path, path) == 0;
		if (!same && !(hangs && (!*path || shares_directory(request->path, path))))
			continue;
		if (!suspect->blocked_by || (same && hangs && !suspect->behind_its_file)) {
			suspect->blocked_by = request->flow;
			suspect->behind_its_file = same;
		}
		if (will_time_out && hangs) {
			suspect->excused = true;
			suspect->excused_ns = matching->now_ns;
		}
	}
}

/* Clears those whose request is in flight, and finds the requests that others are queued behind. */
static void match_requests(struct watch *watch)
{
	struct matching matching = {watch, clock_now_ns()};

	EACH_SUSPECT(&watch->suspects, suspect) {
		/* Its request may have been answered only a moment ago. */
		if (suspect->excused)
			suspect->excused_ns = matching.now_ns;
		suspect->excused = false;

		/* While a queue drains, the request that began it stays the one to blame. */
		if (!suspect->excused_ns || missed_at(suspect) <= matching.now_ns)
			suspect->blocked_by = 0;
	}
	if (!LIST_EMPTY(&watch->suspects.list))
		watch->setup.requests(watch->setup.context, match_request, &matching);
}

static bool is_innocent(const struct suspect *suspect)
{
	const struct facts *facts = &suspect->facts;

	/* Until it has become the command, the launcher's child bears our name. */
	if (strcmp(suspect->comm, "flowfs") == 0 && strcmp(facts->syscall, "execve") != 0 &&
	    strcmp(facts->syscall, "chdir") != 0)
		return true;
	return !sleep_is_for_store(&suspect->sleep, facts->kind);
}

/* Whether a thread that woke is still in the same call, and has moved no data. */
static bool is_unchanged(const struct suspect *suspect, const struct facts *fresh)
{
	uint64_t needed = suspect->sleep.traits & SLEEP_POLLS ? fresh->io_print : fresh->call_print;

	return needed != 0 && fresh->call_print == suspect->facts.call_print &&
	       fresh->io_print == suspect->facts.io_print;
}

static void take_facts(struct suspect *suspect, int64_t until_ns)
{
	struct facts fresh;

	inquiry_finish(suspect->inquiry, until_ns, &fresh);
	suspect->asked = false;
	if (fresh.awake && suspect->stirred)
		return;
	if (fresh.frozen || fresh.awake || (suspect->known && !is_unchanged(suspect, &fresh))) {
		suspect_start_over(suspect);
		return;
	}
	suspect->confirmed = suspect->known || !suspect->stirred;
	suspect->known = true;
	suspect->stirred = false;
	suspect->facts = fresh;
	if (is_innocent(suspect))
		suspect_acquit(suspect);
}

/* Returns whether it has learnt anything. */
static bool inquire(struct watch *watch, int64_t now_ns)
{
	int64_t until_ns = clock_now_ns() + INQUIRY_PATIENCE_NS;
	bool any = false;

	EACH_SUSPECT(&watch->suspects, suspect) {
		if (suspect->awake_ns ||
		    (!suspect->stirred &&
		     (suspect->known || attention_at(watch, suspect) > now_ns)))
			continue;
		/* Only these come again and again. */
		if (suspect->stirred)
			pay(watch, INQUIRY_COST_NS);
		suspect->inquiry = inquiry_start(suspect->pid, suspect->tid, until_ns);
		suspect->asked = any = true;
	}
	EACH_SUSPECT(&watch->suspects, suspect)
		if (suspect->asked)
			take_facts(suspect, until_ns);
	return any;
}

static struct record_blocked describe(const struct watch *watch, const struct suspect *suspect)
{
	return (struct record_blocked){
		.start_ns = suspect->start_ns,
		.age_ns = clock_now_ns() - suspect->start_ns,
		.deadline_ns = watch->setup.deadline_ns,
		.pid = suspect->pid,
		.tid = suspect->tid,
		.rank = suspect->facts.rank,
		.blocked_by = suspect->blocked_by,
		.comm = suspect->comm,
		.syscall = suspect->facts.syscall,
		.wchan = suspect->sleep.wchan,
		.path = suspect->facts.path,
		.action = suspect->missed ? watch->setup.action : NULL,
	};
}

static void report(struct watch *watch, struct suspect *suspect, int64_t now_ns)
{
	bool first = !suspect->timer.told_slow;

	suspect->timer.told_slow = true;
	suspect->missed |= missed_at(suspect) <= now_ns;
	suspect->timer.told_timeout |=
		timer_timeout_at(&suspect->timer, suspect->start_ns) <= now_ns;

	struct record_blocked record = describe(watch, suspect);
	struct taken_stack taken;
	stacks_fetch(watch->setup.stacks, &suspect->stack, &taken);
	record.stack = &taken.stack;
	watch->setup.report(watch->setup.context, &record, first);
}

/* Returns when to call again. */
static int64_t order_stack(struct watch *watch, struct suspect *suspect)
{
	int64_t due_ns = report_at(watch, suspect);
	struct stack_need need = {suspect->tid, due_ns, due_ns - suspect->start_ns,
				  .is_deadline = due_ns >= missed_at(suspect)};

	return stacks_prepare(watch->setup.stacks, &suspect->stack, &need, clock_now_ns());
}

static void free_sightings(struct sighting *sightings, size_t count)
{
	for (size_t i = 0; i < count; i++)
		free(sightings[i].strings);
	free(sightings);
}

static bool copy_strings(struct sighting *sighting)
{
	struct record_blocked *record = &sighting->record;
	const char **texts[] = {&record->comm, &record->syscall, &record->wchan, &record->path};

	sighting->strings = text_copy_all(texts, COUNT_OF(texts));
	return sighting->strings != NULL;
}

static void publish(struct watch *watch)
{
	size_t room = 0;
	size_t count = 0;

	EACH_SUSPECT(&watch->suspects, suspect)
		room += suspect->confirmed;

	struct sighting *sightings = room ? calloc(room, sizeof(*sightings)) : NULL;
	EACH_SUSPECT(&watch->suspects, suspect) {
		if (!sightings || !suspect->confirmed || age_of(suspect) < watch->notice_ns)
			continue;
		sightings[count].record = describe(watch, suspect);
		sightings[count].sleep = suspect->sleep;
		count += copy_strings(&sightings[count]);
	}

	pthread_mutex_lock(&watch->lock);
	struct sighting *old = watch->sightings;
	size_t old_count = watch->sighting_count;
	watch->sightings = sightings;
	watch->sighting_count = count;
	pthread_mutex_unlock(&watch->lock);
	free_sightings(old, old_count);
}

/* Returns when a suspect next needs attention. */
static int64_t judge(struct watch *watch)
{
	int64_t now_ns = clock_now_ns();
	int64_t next_ns = INT64_MAX;

	/* In this order, a thread whose request has just been answered is seen to have woken. */
	match_requests(watch);
	pay(watch, take_cpu_ns(watch));
	EACH_SUSPECT(&watch->suspects, suspect)
		if (attention_at(watch, suspect) <= now_ns)
			suspects_recheck(&watch->suspects, suspect);
	if (inquire(watch, now_ns))
		match_requests(watch);

	EACH_SUSPECT(&watch->suspects, suspect) {
		if (suspect->confirmed && !suspect->stirred && report_at(watch, suspect) <= now_ns)
			report(watch, suspect, now_ns);

		int64_t order_ns = suspect->known ? order_stack(watch, suspect) : INT64_MAX;
		next_ns = MIN(MIN(next_ns, order_ns), attention_at(watch, suspect));
	}

	/* What a hang costs once must not put off the next look at it. */
	take_cpu_ns(watch);
	publish(watch);
	watch->setup.looked(watch->setup.context);
	return MAX(next_ns, clock_now_ns() + SHORTEST_PERIOD_NS);
}

static void forget_member(void *context, pid_t pid)
{
	struct watch *watch = context;
	struct pids *added = &watch->added;

	atomic_compare_exchange_strong(&watch->members[pid % MEMBER_SLOTS], &(pid_t){pid}, 0);
	pthread_mutex_lock(&watch->lock);
	for (size_t i = 0; i < added->count - watch->newcomers; i++) {
		if (added->list[i] != pid)
			continue;
		memmove(&added->list[i], &added->list[i + 1], (--added->count - i) * sizeof(pid));
		break;
	}
	pthread_mutex_unlock(&watch->lock);
}

static void look(struct watch *watch)
{
	AUTO_FREE pid_t *roots = NULL;
	size_t count = watch->setup.roots ? watch->setup.roots(watch->setup.context, &roots) : 0;

	pthread_mutex_lock(&watch->lock);
	for (; watch->newcomers > 0; watch->newcomers--)
		job_add(&watch->suspects.job,
			watch->added.list[watch->added.count - watch->newcomers]);
	pthread_mutex_unlock(&watch->lock);
	suspects_look(&watch->suspects, roots, count);
	job_sweep(&watch->suspects.job, forget_member, watch);

	watch->next_look_ns = clock_now_ns() + watch->period_ns;
}

/* Returns false when it is time to quit. With nobody to look at, it sleeps until somebody comes. */
static bool rest(struct watch *watch, int64_t until_ns)
{
	bool nobody = !watch->setup.roots && LIST_EMPTY(&watch->suspects.job.processes);

	pthread_mutex_lock(&watch->lock);
	while (!watch->quit && nobody && watch->newcomers == 0)
		pthread_cond_wait(&watch->wake, &watch->lock);
	while (!watch->quit && thread_wait_until(&watch->wake, &watch->lock, until_ns))
		;
	bool quit = watch->quit;
	pthread_mutex_unlock(&watch->lock);
	return !quit;
}

static void *run(void *argument)
{
	struct watch *watch = argument;

	for (int64_t until_ns = clock_now_ns() + watch->period_ns; rest(watch, until_ns);) {
		/* We were suspended, and with us whatever the job waits for on our own mount. */
		if (timer_is_suspension(clock_now_ns() - until_ns, watch->setup.deadline_ns))
			suspects_discount(&watch->suspects,
					  clock_now_ns() - until_ns + watch->period_ns);
		if (clock_now_ns() >= watch->next_look_ns)
			look(watch);

		int64_t due_ns = judge(watch);
		until_ns = MAX(MIN(due_ns, watch->next_look_ns), clock_now_ns());
	}
	return NULL;
}

struct watch *watch_start(const struct watch_setup *setup)
{
	int64_t limit_ns = MIN(setup->slow_ns ?: INT64_MAX, setup->deadline_ns ?: INT64_MAX);
	struct watch *watch = calloc(1, sizeof(*watch));

	if (!watch || suspects_init(&watch->suspects, setup->deadline_ns) < 0) {
		free(watch);
		return NULL;
	}
	watch->setup = *setup;
	watch->period_ns =
		MAX(MIN(limit_ns / LOOKS_PER_LIMIT, LONGEST_PERIOD_NS), SHORTEST_PERIOD_NS);
	watch->notice_ns = MIN(limit_ns / 2, LONGEST_PERIOD_NS);
	pthread_mutex_init(&watch->lock, NULL);
	pthread_cond_init(&watch->wake, NULL);
	if (thread_start(&watch->thread, "flowfs-watch", run, watch) == 0)
		return watch;
	watch->quit = true;
	watch_free(watch);
	return NULL;
}

void watch_stop(struct watch *watch)
{
	pthread_mutex_lock(&watch->lock);
	bool running = !watch->quit;
	watch->quit = true;
	pthread_cond_signal(&watch->wake);
	pthread_mutex_unlock(&watch->lock);
	if (running)
		pthread_join(watch->thread, NULL);
}

void watch_free(struct watch *watch)
{
	watch_stop(watch);
	suspects_destroy(&watch->suspects);
	free_sightings(watch->sightings, watch->sighting_count);
	free(watch->added.list);
	pthread_mutex_destroy(&watch->lock);
	pthread_cond_destroy(&watch->wake);
	free(watch);
}

void watch_add(struct watch *watch, pid_t pid)
{
	if (pid <= 0 || watch->members[pid % MEMBER_SLOTS] == pid)
		return;

	pthread_mutex_lock(&watch->lock);
	size_t known = 0;
	while (known < watch->added.count && watch->added.list[known] != pid)
		known++;
	if (known == watch->added.count && pids_add(&watch->added, pid) && watch->newcomers++ == 0)
		pthread_cond_signal(&watch->wake);
	if (known < watch->added.count)
		watch->members[pid % MEMBER_SLOTS] = pid;
	pthread_mutex_unlock(&watch->lock);
}

void watch_list_added(struct watch *watch, struct pids *pids)
{
	pthread_mutex_lock(&watch->lock);
	for (size_t i = 0; i < watch->added.count; i++)
		pids_add(pids, watch->added.list[i]);
	pthread_mutex_unlock(&watch->lock);
}

/* Since the last look, which may be a second ago. */
static bool has_gone_on(const struct sighting *sighting)
{
	struct sleep now = sleep_read(sighting->record.tid);

	return now.state == 'X' || (sighting->sleep.traits & SLEEP_STEADY &&
				    (now.state == 'R' || now.switches != sighting->sleep.switches));
}

void watch_each(struct watch *watch, watch_blocked_visitor *visit, void *state)
{
	pthread_mutex_lock(&watch->lock);
	for (size_t i = 0; i < watch->sighting_count; i++) {
		struct record_blocked record = watch->sightings[i].record;

		record.age_ns = clock_now_ns() - record.start_ns;
		if (!has_gone_on(&watch->sightings[i]))
			visit(state, &record);
	}
	pthread_mutex_unlock(&watch->lock);
}
