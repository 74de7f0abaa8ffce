/* Copies of requests that are in flight, for reports that outlive the worker's lock. */
#include <inttypes.h>
#include <stdio.h>

#include "base/proc.h"
#include "base/text.h"
#include "serve/internal.h"

/* Parts of the names of functions in which flowfs waits for itself, and not for the store. */
static const char *const own_waits[] = {"io_cqring", "io_uring_enter", "io_wq_worker",
					"futex",     "nanosleep",      "fuse_dev_"};

static bool copy_strings(struct snapshot *snapshot)
{
	struct record_request *record = &snapshot->record;
	const char **fields[] = {&record->path, &record->new_path, &record->target, &record->xattr};
	size_t size = 1;

	for (size_t i = 0; i < COUNT_OF(fields); i++)
		size += *fields[i] ? strlen(*fields[i]) + 1 : 0;

	char *at = snapshot->strings = malloc(size);
	for (size_t i = 0; at && i < COUNT_OF(fields); i++) {
		const char *original = *fields[i];

		if (original) {
			*fields[i] = at;
			at = stpcpy(at, original) + 1;
		}
	}
	return snapshot->strings != NULL;
}

struct snapshot *snapshots_add(struct snapshots *snapshots, const struct worker *worker,
			       int64_t now_ns)
{
	const struct request *rq = worker->request;
	struct snapshot *list = reallocarray(snapshots->list, snapshots->count + 1, sizeof(*list));
	if (!list)
		return NULL;

	struct snapshot *snapshot = &list[snapshots->count];
	snapshots->list = list;
	*snapshot = (struct snapshot){
		.record = rq->record,
		.wait.age_ns = MAX(now_ns - rq->record.start_ns, 0),
		.wait.deadline_ns = rq->allowed_ns,
		.wait.via = worker->backing.via,
		.abandoned = rq->abandoned,
		.worker_tid = worker->tid,
	};
	if (!copy_strings(snapshot))
		return NULL;
	snapshots->count++;
	return snapshot;
}

void snapshots_free(struct snapshots *snapshots)
{
	for (size_t i = 0; i < snapshots->count; i++)
		free(snapshots->list[i].strings);
	free(snapshots->list);
	*snapshots = (struct snapshots){0};
}

static void read_wchan(struct snapshot *snapshot, pid_t tid)
{
	char wchan[sizeof(snapshot->wchan)];

	/* "0" is a thread that runs. */
	if (proc_read_line(tid, "wchan", wchan, sizeof(wchan)) < 0 || wchan[0] == '\0' ||
	    strcmp(wchan, "0") == 0)
		return;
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
		if (snapshots->list[i].worker_tid == owner)
			read_wchan(&snapshots->list[i], tid);
}

/*
 * Finds where each call waits: in the worker or in its io_uring helper. No thread waits for what
 * the kernel does asynchronously, such as direct I/O, and then no place is given.
 */
void snapshots_locate(struct snapshots *snapshots)
{
	bool any_unknown = false;

	for (size_t i = 0; i < snapshots->count; i++) {
		read_wchan(&snapshots->list[i], snapshots->list[i].worker_tid);
		any_unknown |= !snapshots->list[i].wait.wchan;
	}
	if (any_unknown)
		proc_each_thread(getpid(), visit_helper, snapshots);
}

static int by_age(const void *left, const void *right)
{
	const struct snapshot *a = left;
	const struct snapshot *b = right;

	return (a->record.start_ns > b->record.start_ns) -
	       (a->record.start_ns < b->record.start_ns);
}

static void gather(struct server *server, struct snapshots *snapshots)
{
	struct worker *worker;
	int64_t now_ns = clock_now_ns();

	pthread_mutex_lock(&server->pool.lock);
	LIST_FOREACH(worker, &server->pool.workers, link) {
		pthread_mutex_lock(&worker->lock);
		if (worker->request)
			snapshots_add(snapshots, worker, now_ns);
		pthread_mutex_unlock(&worker->lock);
	}
	pthread_mutex_unlock(&server->pool.lock);
}

struct snapshots server_snapshots(struct server *const *servers, size_t count)
{
	struct snapshots snapshots = {0};

	for (size_t i = 0; i < count; i++)
		gather(servers[i], &snapshots);
	if (snapshots.count > 0)
		qsort(snapshots.list, snapshots.count, sizeof(*snapshots.list), by_age);
	snapshots_locate(&snapshots);
	return snapshots;
}

/* A path too long for a message keeps its end, which says most. */
static void append_path(struct request_text *out, const char *lead, const char *path)
{
	const size_t room = 800;
	size_t length = strlen(path);

	text_append(out->text, sizeof(out->text), "%s%s%s", lead, length > room ? "..." : "",
		    path + (length > room ? length - room : 0));
}

struct request_text request_describe(const struct record_request *record, const char *host)
{
	struct request_text out;
	const size_t size = sizeof(out.text);

	out.text[0] = '\0';
	append_path(&out, "", record->path ? record->path : "?");
	if (record->new_path)
		append_path(&out, " to ", record->new_path);
	if (record->has & HAS_OFFSET)
		text_append(out.text, size, ", offset %" PRId64, record->offset);
	if (record->has & HAS_SIZE)
		text_append(out.text, size, ", size %" PRIu64, record->size);
	if (record->rank != NO_RANK)
		text_append(out.text, size, ", rank %d", record->rank);
	if (record->pid != 0)
		text_append(out.text, size, ", pid %d", record->pid);
	text_append(out.text, size, ", host %s, flow %" PRIu64 "%s", host, record->flow,
		    record->injected ? " (injected)" : "");
	return out;
}
