#include "daemon/life/round_trip.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/thread.h"
#include "base/util.h"
#include "daemon/fs/fs.h"

#define MOST_TRIPS 512
#define LEAST_TRIPS 32
#define ENOUGH_NS (4 * NS_PER_MS)
#define RETRY_NS (40 * NS_PER_MS)
#define USUAL_SPREAD 4 /* from the quickest trip to the median */
#define PATIENCE_NS (500 * NS_PER_MS)

/* Its thread may be left behind in a hung path, so this is static and the thread never sees FS. */
static struct {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	char point[PATH_MAX];
	pid_t tid; /* once the thread has reached the mount; negative if it cannot */
	bool expected;
	bool given_up;
	bool done;
	int64_t trip_ns;
} probe = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static int ascending(const void *left, const void *right)
{
	return COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

/* The median, since some wait for a new worker or for other programs. */
static int64_t time_trips(int fd, int64_t *quickest_ns)
{
	int64_t trips[MOST_TRIPS];
	int64_t began_ns = clock_now_ns();
	int64_t now_ns = began_ns;
	int count = 0;

	while (count < LEAST_TRIPS || (count < MOST_TRIPS && now_ns - began_ns < ENOUGH_NS)) {
		int64_t before_ns = now_ns;
		struct statfs ignored;

		/* No kernel keeps the answer to this. */
		if (fstatfs(fd, &ignored) == 0 || errno != FS_PROBE_ERROR)
			return 0;
		now_ns = clock_now_ns();
		trips[count++] = now_ns - before_ns;
	}
	qsort(trips, count, sizeof(*trips), ascending);
	*quickest_ns = MIN(*quickest_ns, trips[0]);
	return trips[count / 2];
}

/* In a busy moment most trips wait for a CPU, but hardly all. */
static int64_t time_quiet_trips(int fd)
{
	int64_t until_ns = clock_now_ns() + RETRY_NS;
	int64_t quickest_ns = INT32_MAX, median_ns;

	do
		median_ns = time_trips(fd, &quickest_ns);
	while (median_ns > USUAL_SPREAD * quickest_ns && clock_now_ns() < until_ns);
	return MIN(median_ns, USUAL_SPREAD * quickest_ns);
}

static void *run(void *unused)
{
	int fd = open(probe.point, O_PATH | O_CLOEXEC);

	pthread_mutex_lock(&probe.lock);
	probe.tid = fd < 0 ? -1 : gettid();
	pthread_cond_broadcast(&probe.changed);
	while (!probe.expected && !probe.given_up)
		pthread_cond_wait(&probe.changed, &probe.lock);
	bool expected = probe.expected;
	pthread_mutex_unlock(&probe.lock);

	int64_t trip_ns = expected ? time_quiet_trips(fd) : 0;
	if (fd >= 0)
		close(fd);

	pthread_mutex_lock(&probe.lock);
	probe.trip_ns = trip_ns;
	probe.done = true;
	pthread_cond_broadcast(&probe.changed);
	pthread_mutex_unlock(&probe.lock);
	return unused;
}

int64_t round_trip_measure(struct fs *fs, const char *mountpoint)
{
	int64_t until_ns = clock_now_ns() + PATIENCE_NS;

	snprintf(probe.point, sizeof(probe.point), "%s", mountpoint);
	if (thread_start(NULL, "flowfs-probe", run, NULL) < 0)
		return 0;

	pthread_mutex_lock(&probe.lock);
	while (!probe.tid && thread_wait_until(&probe.changed, &probe.lock, until_ns))
		continue;
	probe.expected = probe.tid > 0;
	probe.given_up = !probe.expected;
	if (probe.expected)
		fs_expect_probe(fs, probe.tid);
	pthread_cond_broadcast(&probe.changed);
	while (probe.expected && !probe.done &&
	       thread_wait_until(&probe.changed, &probe.lock, until_ns + PATIENCE_NS))
		continue;

	/* Some caller may get the thread's ID later. */
	if (probe.done)
		fs_expect_probe(fs, 0);
	int64_t trip_ns = probe.trip_ns;
	pthread_mutex_unlock(&probe.lock);
	return trip_ns;
}
