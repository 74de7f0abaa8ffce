#include "daemon/life/linger.h"

#include <sys/eventfd.h>

#include "base/proc.h"
#include "base/words.h"
#include "control/detach.h"
#include "daemon/life/messages.h"
#include "daemon/life/namespace.h"

#define SHORTEST_STEP_NS NS_PER_MS
#define LONGEST_STEP_NS (50 * NS_PER_MS)

/* The other mount's store lies in this one, or this one's removal would take it along. */
static bool carries_another(const struct attachment *place)
{
	struct mount_entry entry;

	return place->attached && mounts_find(place->point, place->identity, &entry) == 0 &&
	       mounts_overlap(&entry).by_flowfs;
}

bool linger_is_wanted(struct daemon *daemon)
{
	bool wanted = !(daemon->ending & ENDING_CUTS_OFF);

	FOR_EACH_MOUNT(mount, daemon)
		wanted = wanted || carries_another(mount->place);
	return wanted;
}

bool linger_is_attached(struct daemon *daemon)
{
	FOR_EACH_MOUNT(mount, daemon)
		if (mount->place->attached)
			return true;
	return false;
}

/*
 * Outside the tree a working directory has no path, and no ".." that leads out of the mount. A
 * private mount is in nobody's way, so it stays in place while it is in use.
 */
static int give_back(struct daemon *daemon, struct mount *mount, bool sparing)
{
	struct attachment *place = mount->place;
	bool lazy = !sparing || !daemon->plan.private;

	if (sparing && carries_another(place))
		return -EBUSY;

	int r = attachment_detach(place, lazy);
	if (r == 0)
		detach_retired_around(place->point);
	return r;
}

void linger_give_back(struct daemon *daemon, bool sparing)
{
	FOR_EACH_MOUNT(mount, daemon) {
		const char *point = mount->place->point;

		/* First, so that we see a cover go, or else its daemon sees us waiting. */
		channel_retire(mount->place->identity);

		int r = give_back(daemon, mount, sparing);
		if (r == 0 || daemon->plan.private)
			continue;
		if (r == -ETIMEDOUT)
			daemon_tell(daemon,
				    "the path to %s hangs: the mount goes once the store answers",
				    point);
		else if (r == -EBUSY)
			daemon_tell(daemon,
				    "another mount overlaps %s: this one goes when that has",
				    point);
		else
			daemon_tell(daemon,
				    "the path to %s fails (%s): the mount goes once it works again",
				    point, strerror(-r));
	}
}

struct example {
	char text[RECORD_PATH_MAX + 64];
};

static void describe_file(const struct open_file *file, void *context)
{
	struct example *example = context;

	snprintf(example->text, sizeof(example->text), "%s, opened by pid %d (%s)", file->path,
		 file->opener->pid, file->opener->comm);
}

void linger_announce(struct daemon *daemon)
{
	struct example example;
	size_t files = daemon_each_open_file(daemon, describe_file, &example);

	if (files > 0)
		daemon_tell(
			daemon,
			"still open: %s, such as %s. The daemon (pid %d) serves open files until they are closed, without tracing",
			words_count((int64_t)files, "file").text, example.text, getpid());
	else if (daemon->plan.private || !linger_is_attached(daemon))
		daemon_tell(
			daemon,
			"still in use: a working directory or another mount holds %s. The daemon (pid %d) serves it until it is let go, without tracing",
			daemon->plan.count > 1 ? "a mount" : daemon->mounts->place->point,
			getpid());
}

/* Whoever reads a pipe waits until it is closed. The number stays taken, for the log's thread. */
static void leave_log_unless_file(struct daemon *daemon)
{
	int fd = daemon->log_fd;

	if (fd >= 0 && !proc_fd_is_file(fd)) {
		daemon->log_fd = -1;
		dup2(STDIN_FILENO, fd);
	}
}

bool linger_until(struct daemon *daemon, int64_t until_ns)
{
	int64_t pause_ns = attachment_pause_ns(0);
	int64_t due_ns = clock_now_ns() + pause_ns;

	for (int64_t step_ns = SHORTEST_STEP_NS;; step_ns = MIN(step_ns * 5 / 4, LONGEST_STEP_NS)) {
		if (daemon_state(daemon).disconnected || !linger_is_wanted(daemon))
			return false;
		if (clock_now_ns() > until_ns)
			return true;
		clock_sleep_ns(step_ns);
		if (clock_now_ns() < due_ns || !linger_is_attached(daemon) ||
		    (daemon->plan.private && daemon_each_open_file(daemon, NULL, NULL) > 0))
			continue;

		/* Other mounts in the namespace can keep ours busy, and live only by us. */
		if (daemon->plan.private && namespace_is_deserted())
			return false;
		FOR_EACH_MOUNT(mount, daemon)
			give_back(daemon, mount, true);
		pause_ns = attachment_pause_ns(pause_ns);
		due_ns = clock_now_ns() + pause_ns;
	}
}

void linger(struct daemon *daemon)
{
	leave_log_unless_file(daemon);
	daemon_advance(daemon, DAEMON_LINGERING);
	eventfd_write(daemon->event_fd, 1);
	linger_until(daemon, INT64_MAX);
}
