#include "daemon/life/guardian.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/proc.h"
#include "control/detach.h"

#define DRAIN_NS NS_PER_S
#define QUIET_MS 20
#define MESSAGE_SIZE (2 * MIB)
#define FIRST_PAUSE_NS (50 * NS_PER_MS)
#define LONGEST_PAUSE_NS NS_PER_S

bool attachment_is_connected(const struct attachment *mount)
{
	struct pollfd state = {mount->fuse_fd, 0, 0};

	return poll(&state, 1, 0) == 0;
}

int attachment_detach(struct attachment *mount, bool lazy)
{
	pid_t stuck = mount->detacher;

	if (!mount->attached)
		return 0;
	if (stuck && !proc_has_ended(stuck))
		return -ETIMEDOUT;
	if (stuck)
		waitpid(stuck, NULL, WNOHANG);

	stuck = 0;
	int r = detach_mount(mount->point, mount->identity, mount->under_fd, lazy, &stuck);
	mount->detacher = stuck;

	/* A later attempt would find a bind mount of ours, and take that off. */
	if (r == 0)
		mount->attached = false;
	return r;
}

int64_t attachment_pause_ns(int64_t last_ns)
{
	return MIN(MAX(2 * last_ns, FIRST_PAUSE_NS), LONGEST_PAUSE_NS);
}

static void note_if_runnable(pid_t tid, void *any)
{
	*(bool *)any |= proc_is_runnable(tid);
}

/* Whether a request has come. Until the daemon's threads have died, they may yet cause one. */
static bool await_request(int fd, pid_t daemon, int64_t until_ns)
{
	for (bool dying = true; dying && clock_now_ns() < until_ns;) {
		dying = false;
		proc_each_thread(daemon, note_if_runnable, &dying);
		if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, QUIET_MS) > 0)
			return true;
	}
	return false;
}

/*
 * A thread of the daemon that waits for a page inside an invalidation keeps the connection alive
 * past our close(). Failing the requests that hold such pages lets it go. These are the ones that
 * the daemon had not taken yet.
 */
static void fail_requests(int fd, pid_t daemon)
{
	AUTO_FREE struct fuse_in_header *in = malloc(MESSAGE_SIZE);
	int64_t until_ns = clock_now_ns() + DRAIN_NS;

	if (!in || fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
		return;
	while (await_request(fd, daemon, until_ns) && read(fd, in, MESSAGE_SIZE) > 0) {
		struct fuse_out_header out = {sizeof(out), -ENOTCONN, in->unique};

		/* Some messages take no answer, and refuse this one. */
		if (write(fd, &out, sizeof(out)) < 0 && errno == ENODEV)
			return;
	}
}

/* Chosen by what /proc calls them, since closing a file on a hung store would hang. */
static void close_all(const char *kind)
{
	DIR *fds = opendir("/proc/self/fd");
	char name[32];

	for (struct dirent *entry; fds && (entry = readdir(fds));)
		if (readlinkat(dirfd(fds), entry->d_name, name, sizeof(name)) >=
			    (ssize_t)strlen(kind) &&
		    memcmp(name, kind, strlen(kind)) == 0)
			close((int)strtol(entry->d_name, NULL, 10));
	if (fds)
		closedir(fds);
}

static int trim_trace(const struct trace_extent *trace)
{
	struct stat file;

	if (trace->fd < 0 || fstat(trace->fd, &file) < 0 || file.st_size <= trace->whole_bytes)
		return 0;
	return ftruncate(trace->fd, trace->whole_bytes);
}

static void disconnect(const struct attachment *mount, pid_t daemon)
{
	if (mount->fuse_fd < 0)
		return;

	/*
	 * The kernel fails the requests that were taken through a descriptor when that is closed.
	 * Having them sent again (FUSE_NOTIFY_RESEND) can crash Linux 6.9 to 7.1.
	 */
	close(mount->request_fd);
	if (attachment_is_connected(mount)) {
		ring_table_fail_requests(mount->ring_table, mount->fuse_fd);
		fail_requests(mount->fuse_fd, daemon);
	}
	close(mount->fuse_fd);
}

/* Returns whether all are gone. */
static bool detach_all(struct guarded *guarded)
{
	bool gone = true;

	for (int i = 0; i < guarded->count; i++)
		gone &= attachment_detach(&guarded->mounts[i], true) == 0;
	return gone;
}

static void keep_detaching(struct guarded *guarded)
{
	int64_t pause_ns = 0;

	/* The daemon's files hold its callers' locks, and keep the store from being unmounted. */
	closefrom(STDERR_FILENO + 1);
	for (int i = 0; i < guarded->count; i++)
		guarded->mounts[i].under_fd = -1;
	do
		clock_sleep_ns(pause_ns = attachment_pause_ns(pause_ns));
	while (!detach_all(guarded));
}

static int settle(struct guarded *guarded, pid_t daemon)
{
	for (int i = 0; i < guarded->count; i++)
		disconnect(&guarded->mounts[i], daemon);

	/* The waiting commands of the ring transport hold a connection too. */
	close_all("anon_inode:[io_uring]");
	bool gone = detach_all(guarded);
	close_all("socket:");

	int r = trim_trace(&guarded->trace);
	if (!gone && !guarded->private)
		keep_detaching(guarded);
	return r;
}

/* The signal comes when the parent's main thread ends, whatever its other threads are doing. */
static void await_death(pid_t daemon)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	prctl(PR_SET_NAME, "flowfs-guardian");
	prctl(PR_SET_PDEATHSIG, SIGUSR2);
	if (chdir("/") < 0)
		_exit(EXIT_FAILURE);

	/* The signal is sent a moment before /proc shows the end, so each one gets a few looks. */
	for (int looks = 1; getppid() == daemon && !proc_has_ended(daemon); looks--) {
		if (looks > 0)
			clock_sleep_ns(NS_PER_MS);
		else if (sigwaitinfo(&all, NULL) == SIGUSR2)
			looks = 1000;
	}
}

struct guarded *guardian_start(int mounts, bool private)
{
	struct guarded *guarded = mmap(NULL, sizeof(*guarded) + mounts * sizeof(*guarded->mounts),
				       PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (guarded == MAP_FAILED)
		return NULL;
	*guarded = (struct guarded){.trace.fd = -1, .private = private, .count = mounts};
	for (int i = 0; i < mounts; i++) {
		guarded->mounts[i] = (struct attachment){.fuse_fd = -1,
							 .request_fd = -1,
							 .under_fd = -1,
							 .ring_table = ring_table_new()};
		if (!guarded->mounts[i].ring_table)
			return NULL;
	}

	pid_t daemon = getpid();
	pid_t child = proc_fork_sharing_files();
	if (child != 0)
		return child < 0 ? NULL : guarded;

	await_death(daemon);
	_exit(settle(guarded, daemon) < 0);
}
