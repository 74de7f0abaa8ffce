/*
 * One thread makes every call on the file's disk, and may be left behind. It holds the directory
 * from before the mount, so its calls never pass through that.
 */
#include "daemon/life/metrics.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/hash.h"
#include "base/proc.h"
#include "base/text.h"
#include "base/thread.h"
#include "control/meeting.h"
#include "control/metrics_text.h"
#include "daemon/life/blocked.h"
#include "daemon/life/messages.h"
#include "daemon/monitor/meter.h"
#include "daemon/trace/sink.h"

#define INTERVAL_NS NS_PER_S
#define START_PATIENCE_NS (500 * NS_PER_MS) /* half of the least that a launcher allows */
#define STOP_PATIENCE_NS (400 * NS_PER_MS)
#define CROWDED_PATIENCE_NS (3 * NS_PER_S)
#define CROWDED_STEP_NS (20 * NS_PER_MS)
#define LABEL_SIZE 256

enum stage {
	STAGE_OPENING,
	STAGE_KEEPING,
	STAGE_GONE
};

struct metrics_file {
	struct daemon *daemon;
	char path[PATH_MAX]; /* as typed, for messages */
	int start_fd;        /* the directory that it is relative to */

	_Atomic pid_t tid; /* 0 until the thread has run */

	/* The thread's own. */
	char name[NAME_MAX + 1];
	int directory_fd;
	int claim_fd; /* a socket, whose name says that this file is being kept */
	int failure;  /* of the last write */

	pthread_mutex_t lock;
	pthread_cond_t changed;
	enum stage stage;
	bool stopping;
	bool unawaited;     /* the start has gone on without the thread */
	struct error error; /* why it could not open */
};

static json_t *list_labels(const struct daemon *daemon)
{
	char directory[LABEL_SIZE] = "";
	char job[LABEL_SIZE];
	char run[17];

	FOR_EACH_DIRECTORY(mount, daemon)
	text_append(directory, sizeof(directory), "%s%s", *directory ? ":" : "",
		    mount->place->point);
	snprintf(job, sizeof(job), "%s", meeting_job());
	snprintf(run, sizeof(run), "%016" PRIx64, daemon->run_id);
	return json_pack("{s:o,s:o,s:s}", "directory", printable_json(directory), "job_id",
			 printable_json(job), "run", run);
}

/* An abandoned request counts, since the store still has it. */
static void add_waits(struct daemon *daemon, json_t *metrics)
{
	struct snapshots snapshots = daemon_snapshots(daemon);
	AUTO_JSON json_t *blocked = blocked_to_json(daemon->blocked);
	int64_t oldest_ns = member_integer(json_array_get(blocked, 0), "age_ns");
	int in_flight = 0;

	for (size_t i = 0; i < snapshots.count; i++) {
		if (snapshots.list[i].record.wait)
			continue;
		in_flight++;
		oldest_ns = MAX(oldest_ns, snapshots.list[i].wait.age_ns);
	}
	snapshots_free(&snapshots);
	json_object_update_new(metrics, json_pack("{s:i,s:i,s:f}", "in_flight", in_flight,
						  "blocked", (int)json_array_size(blocked),
						  "oldest", (double)oldest_ns / NS_PER_S));
}

json_t *metrics_gather(struct daemon *daemon, bool ended)
{
	bool started = daemon->phase > DAEMON_STARTING;
	json_t *metrics = json_pack(
		"{s:o,s:o,s:i,s:i,s:i,s:I,s:I,s:i,s:f}", "labels", list_labels(daemon), "ops",
		meter_to_json(), "in_flight", 0, "blocked", 0, "oldest", 0, "timeouts",
		(json_int_t)(started ? daemon->monitor.misses : 0), "last_timeout",
		(json_int_t)(started ? daemon->monitor.missed_at : 0), "running", !ended, "updated",
		(double)clock_read_ns(CLOCK_REALTIME) / NS_PER_S);

	if (started && !ended)
		add_waits(daemon, metrics);
	return metrics;
}

/* Whatever the umask, since node_exporter runs as a user of its own. */
static int write_draft(int directory_fd, const char *name, const json_t *runs)
{
	AUTO_CLOSE int fd =
		openat(directory_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	FILE *out = fd < 0 ? NULL : fdopen(fd, "w");

	if (!out)
		return -errno;
	fchmod(take_fd(&fd), 0644);
	metrics_print(out, runs, METRICS_PROMETHEUS);

	int r = ferror(out) ? -errno : 0;
	return fclose(out) == 0 ? r : -errno;
}

static int replace(const struct metrics_file *file, bool ended)
{
	AUTO_JSON json_t *runs = json_pack("[o]", metrics_gather(file->daemon, ended));
	char draft[64];

	snprintf(draft, sizeof(draft), ".flowfs-%016" PRIx64 ".tmp", file->daemon->run_id);
	int r = runs ? write_draft(file->directory_fd, draft, runs) : -ENOMEM;
	if (r == 0)
		r = (int)or_errno(
			renameat(file->directory_fd, draft, file->directory_fd, file->name));
	if (r < 0)
		unlinkat(file->directory_fd, draft, 0);
	return r;
}

static void note_result(struct metrics_file *file, int r)
{
	if (r < 0 && r != file->failure)
		log_message(file->daemon->log, "cannot write the metrics to '%s' for now: %s",
			    file->path, strerror(-r));
	file->failure = r;
}

/* A path that names a directory gets a file of its own there. */
static int open_directory(struct metrics_file *file)
{
	const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
	const char *name = basename(file->path);
	char parent[PATH_MAX + 1];

	snprintf(file->name, sizeof(file->name), "flowfs-%016" PRIx64 ".prom",
		 file->daemon->run_id);
	file->directory_fd = openat(file->start_fd, file->path, flags);
	if (file->directory_fd < 0 && *name && (errno == ENOENT || errno == ENOTDIR)) {
		snprintf(file->name, sizeof(file->name), "%s", name);
		snprintf(parent, sizeof(parent), "%.*s.", (int)(name - file->path), file->path);
		file->directory_fd = openat(file->start_fd, parent, flags);
	}
	return file->directory_fd < 0 ? -errno : 0;
}

/* Two runs that took turns in one file would hide each other's hangs. */
static bool claim(struct metrics_file *file)
{
	struct stat directory = {0};
	char name[SOCKET_NAME_MAX];

	fstat(file->directory_fd, &directory);
	snprintf(name, sizeof(name), "flowfs-metrics/%jx/%jx/%016" PRIx64,
		 (uintmax_t)directory.st_dev, (uintmax_t)directory.st_ino,
		 hash_bytes(0, file->name, strlen(file->name)));
	file->claim_fd = channel_listen(name);
	return file->claim_fd != -EADDRINUSE;
}

/* Why what has the file's name must stay, or null. */
static const char *find_obstacle(const struct metrics_file *file)
{
	char opening[sizeof(METRICS_OPENING)] = "";
	struct stat found;

	if (fstatat(file->directory_fd, file->name, &found, AT_SYMLINK_NOFOLLOW) < 0)
		return NULL;
	if (!S_ISREG(found.st_mode))
		return "it is not a regular file";
	if (found.st_size == 0 || file->daemon->config->force)
		return NULL;

	AUTO_CLOSE int fd =
		openat(file->directory_fd, file->name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	return read(fd, opening, sizeof(opening) - 1) > 0 && strcmp(opening, METRICS_OPENING) == 0
		       ? NULL
		       : "it holds something else, which --force would replace";
}

/* Returns why it cannot, or null. */
static const char *begin_file(struct metrics_file *file)
{
	int r = open_directory(file);
	if (r < 0)
		return strerror(-r);
	if (!claim(file))
		return "another run keeps its own there; name the directory, or put %p in the name";

	const char *obstacle = find_obstacle(file);
	if (obstacle)
		return obstacle;
	r = replace(file, false);
	if (r < 0 && r != -ENOSPC && r != -EDQUOT)
		return strerror(-r);
	note_result(file, r);
	return NULL;
}

/* Returns false once the daemon is stopping. */
static bool rest(struct metrics_file *file)
{
	int64_t until_ns = clock_now_ns() + INTERVAL_NS;

	pthread_mutex_lock(&file->lock);
	while (!file->stopping && thread_wait_until(&file->changed, &file->lock, until_ns))
		;
	bool goes_on = !file->stopping;
	pthread_mutex_unlock(&file->lock);
	return goes_on;
}

static void enter_stage(struct metrics_file *file, enum stage stage)
{
	pthread_mutex_lock(&file->lock);
	file->stage = stage;
	if (file->unawaited && *file->error.text)
		log_message(file->daemon->log, "%s", file->error.text);
	pthread_cond_broadcast(&file->changed);
	pthread_mutex_unlock(&file->lock);
}

static void *keep(void *argument)
{
	struct metrics_file *file = argument;

	file->tid = gettid();
	const char *obstacle = begin_file(file);
	cleanup_close(&file->start_fd);
	if (obstacle) {
		error_set(&file->error, 0, "cannot keep the metrics in '%s': %s", file->path,
			  obstacle);
	} else {
		enter_stage(file, STAGE_KEEPING);
		while (rest(file))
			note_result(file, replace(file, false));
		if (file->daemon->phase == DAEMON_STARTING)
			unlinkat(file->directory_fd, file->name, 0);
		else
			note_result(file, replace(file, true));
	}
	cleanup_close(&file->claim_fd);
	cleanup_close(&file->directory_fd);
	enter_stage(file, STAGE_GONE);
	return NULL;
}

/* Needs the lock. A thread that only lacks a CPU is no sign of a hung disk. */
static void await_stage(struct metrics_file *file, enum stage stage, int64_t patience_ns)
{
	int64_t until_ns = clock_now_ns() + patience_ns;
	int64_t limit_ns = until_ns + CROWDED_PATIENCE_NS;

	while (file->stage < stage) {
		if (thread_wait_until(&file->changed, &file->lock, until_ns))
			continue;
		pthread_mutex_unlock(&file->lock);
		bool crowded = !file->tid || proc_is_runnable(file->tid);
		pthread_mutex_lock(&file->lock);
		until_ns = clock_now_ns() + CROWDED_STEP_NS;
		if (!crowded || until_ns > limit_ns)
			return;
	}
}

/* Static, since its thread may outlast all else. */
static struct metrics_file the_file = {
	.directory_fd = -1,
	.claim_fd = -1,
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.changed = PTHREAD_COND_INITIALIZER,
};

int metrics_start(struct daemon *daemon, struct error *error)
{
	struct metrics_file *file = &the_file;
	const char *typed = daemon->config->metrics;

	if (!typed)
		return 0;
	if (!sink_expand(file->path, sizeof(file->path), typed, tracer_host(daemon->tracer)))
		return error_set(error, -ENAMETOOLONG, "the path of --metrics is too long");

	/* The daemon may have left its working directory before a slow disk has answered. */
	file->start_fd = open("/proc/self/cwd", O_PATH | O_CLOEXEC);
	file->daemon = daemon;
	int r = thread_start(NULL, "flowfs-metrics", keep, file);
	if (r < 0) {
		file->daemon = NULL;
		return error_set(error, r, "cannot keep the metrics: %s", strerror(-r));
	}

	pthread_mutex_lock(&file->lock);
	await_stage(file, STAGE_KEEPING, START_PATIENCE_NS);
	enum stage stage = file->stage;
	file->unawaited = stage == STAGE_OPENING;
	pthread_mutex_unlock(&file->lock);
	if (stage == STAGE_OPENING)
		daemon_tell(daemon, "warning: '%s' gets no metrics until its disk answers",
			    file->path);
	return stage == STAGE_GONE ? error_set(error, -EINVAL, "%s", file->error.text) : 0;
}

bool metrics_stop(struct daemon *daemon)
{
	struct metrics_file *file = &the_file;

	if (!file->daemon)
		return true;
	pthread_mutex_lock(&file->lock);
	file->stopping = true;
	pthread_cond_broadcast(&file->changed);
	await_stage(file, STAGE_GONE, STOP_PATIENCE_NS);
	bool gone = file->stage == STAGE_GONE;
	pthread_mutex_unlock(&file->lock);
	if (!gone)
		log_message(daemon->log, "'%s' lacks the last metrics: its disk does not answer",
			    file->path);
	return gone;
}
