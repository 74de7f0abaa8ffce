#include "daemon/monitor/snapshot.h"

#include "base/clock.h"
#include "base/proc.h"
#include "base/text.h"
#include "daemon/backing/backing.h"

#define AWAKE "0" /* the wchan of a thread that runs, or waits for a CPU */
#define LOOKING_NS (20 * NS_PER_MS)

/* Parts of the names of functions in which flowfs waits for itself, and not for the store. */
static const char *const own_waits[] = {"io_cqring", "io_uring_enter", "io_wq_worker",
					"futex",     "nanosleep",      "fuse_dev_"};

static bool copy_strings(struct snapshot *snapshot)
{
	struct record_request *record = &snapshot->record;
	const char **fields[] = {&record->path,  &record->new_path, &record->target,
				 &record->xattr, &record->name,     &record->comp};

	snapshot->strings = text_copy_all(fields, COUNT_OF(fields));
	return snapshot->strings != NULL;
}

static const char *copy_part(char **room, const char *text, size_t length)
{
	char *copy = *room;

	*room = mempcpy(copy, text, length);
	return copy;
}

static bool copy_values(struct snapshot *snapshot)
{
	struct record_request *record = &snapshot->record;
	size_t size = record->value_count * sizeof(*record->values);

	if (size == 0)
		return true;
	for (unsigned i = 0; i < record->value_count; i++)
		size += record->values[i].key_length + record->values[i].text_length;
	snapshot->values = malloc(size);
	if (!snapshot->values)
		return false;

	char *room = (char *)(snapshot->values + record->value_count);
	for (unsigned i = 0; i < record->value_count; i++) {
		struct record_value *value = &snapshot->values[i];

		*value = record->values[i];
		value->key = copy_part(&room, value->key, value->key_length);
		if (value->text)
			value->text = copy_part(&room, value->text, value->text_length);
	}
	record->values = snapshot->values;
	return true;
}

static void release(struct snapshot *snapshot)
{
	free(snapshot->strings);
	free(snapshot->values);
	free(snapshot->stack);
}

struct snapshot *snapshots_add(struct snapshots *snapshots, const struct work *work, int64_t now_ns)
{
	struct snapshot *list = reallocarray(snapshots->list, snapshots->count + 1, sizeof(*list));
	if (!list)
		return NULL;

	struct snapshot *snapshot = &list[snapshots->count];
	snapshots->list = list;
	*snapshot = (struct snapshot){
		.record = *work->record,
		.wait.age_ns = MAX(now_ns - work->record->start_ns, 0),
		.wait.deadline_ns = work->timer.allowed_ns,
		.wait.via = work->via ? *work->via : VIA_NONE,
		.worker_tid = work->tid,
		.is_asynchronous = work->is_asynchronous,
		.is_quiet = work->is_quiet,
		.may_be_right = work->may_be_right,
	};
	snapshot->record.wait = work->awaits_lock;
	snapshot->record.stack = NULL;
	if (!snapshot->record.name) {
		snapshot->record.comp = NULL;
		snapshot->record.value_count = 0;
	}
	if (!copy_strings(snapshot) || !copy_values(snapshot)) {
		release(snapshot);
		return NULL;
	}
	snapshots->count++;
	return snapshot;
}

void snapshots_free(struct snapshots *snapshots)
{
	for (size_t i = 0; i < snapshots->count; i++)
		release(&snapshots->list[i]);
	free(snapshots->list);
	*snapshots = (struct snapshots){0};
}

static void read_wchan(struct snapshot *snapshot, pid_t tid)
{
	char wchan[sizeof(snapshot->wchan)];

	if (proc_read_line(tid, "wchan", wchan, sizeof(wchan)) < 0 || wchan[0] == '\0')
		return;
	if (strcmp(wchan, AWAKE) == 0) {
		snapshot->awake = true;
		return;
	}
	for (size_t i = 0; i < COUNT_OF(own_waits); i++)
		if (strstr(wchan, own_waits[i]))
			return;
	memcpy(snapshot->wchan, wchan, sizeof(wchan));
	snapshot->wait.wchan = snapshot->wchan;
}

static void visit_helper(pid_t tid, void *context)
{
	struct snapshots *snapshots = context;
	pid_t owner = backing_helper_owner(tid);

	for (size_t i = 0; i < snapshots->count; i++)
		if (owner != 0 && snapshots->list[i].worker_tid == owner)
			read_wchan(&snapshots->list[i], tid);
}

/* Returns whether a call that has no place yet was found awake. */
static bool look(struct snapshots *snapshots)
{
	bool any_unknown = false, any_awake = false;

	for (size_t i = 0; i < snapshots->count; i++) {
		struct snapshot *snapshot = &snapshots->list[i];

		snapshot->awake = false;
		if (!snapshot->wait.wchan)
			read_wchan(snapshot, snapshot->worker_tid);
		any_unknown |= !snapshot->wait.wchan;
	}
	if (any_unknown)
		proc_each_thread(getpid(), visit_helper, snapshots);
	for (size_t i = 0; i < snapshots->count; i++)
		any_awake |= snapshots->list[i].awake && !snapshots->list[i].wait.wchan &&
			     snapshots->list[i].wait.action && snapshots->list[i].wait.via;
	return any_awake;
}

/* Some kernels show every thread as awake, even the daemon's main one. */
static bool kernel_tells_places(void)
{
	char wchan[8] = "";

	proc_read_line(getpid(), "wchan", wchan, sizeof(wchan));
	return strcmp(wchan, AWAKE) != 0;
}

/*
 * Finds where each call waits: in the worker or in its io_uring helper. No thread waits for what
 * the kernel does asynchronously, such as direct I/O, and then no place is given. Some waits, like
 * that for a lease, wake at every tick, so a call that has timed out is worth a few more looks.
 */
static void locate(struct snapshots *snapshots)
{
	int64_t until_ns = clock_now_ns() + LOOKING_NS;

	while (look(snapshots) && clock_now_ns() < until_ns && kernel_tells_places())
		clock_sleep_ns(NS_PER_MS / 3);
}

static int by_age(const void *left, const void *right)
{
	const struct snapshot *a = left;
	const struct snapshot *b = right;

	return COMPARE(a->record.start_ns, b->record.start_ns);
}

void snapshots_complete(struct snapshots *snapshots)
{
	if (snapshots->count > 0)
		qsort(snapshots->list, snapshots->count, sizeof(*snapshots->list), by_age);
	locate(snapshots);
}
