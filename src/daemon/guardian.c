#include "daemon/guardian.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/proc.h"
#include "control/detach.h"

#define NOTIFY_RESEND 7 /* Linux 6.9 */
#define DRAIN_NS (200 * NS_PER_MS)
#define QUIET_MS 20
#define MESSAGE_SIZE (2 * MIB)

bool estate_is_connected(const struct estate *estate)
{
	struct pollfd state = {estate->fuse_fd, 0, 0};

	return poll(&state, 1, 0) == 0;
}

/*
 * A thread of the daemon that waits for a page inside an invalidation keeps the connection alive
 * past our close(). Failing the requests that hold such pages lets it go.
 */
static void fail_requests(int fd)
{
	struct fuse_out_header out = {.len = sizeof(out), .error = NOTIFY_RESEND};
	AUTO_FREE struct fuse_in_header *in = malloc(MESSAGE_SIZE);
	int64_t until_ns = clock_now_ns() + DRAIN_NS;

	if (!in || write(fd, &out, sizeof(out)) < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
		return;
	while (clock_now_ns() < until_ns &&
	       poll(&(struct pollfd){fd, POLLIN, 0}, 1, QUIET_MS) > 0 &&
	       read(fd, in, MESSAGE_SIZE) > 0) {
		out = (struct fuse_out_header){sizeof(out), -ENOTCONN, in->unique};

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

static int settle(struct estate *estate)
{
	int fuse_fd = estate->fuse_fd;

	if (fuse_fd >= 0) {
		if (estate_is_connected(estate)) {
			ledger_fail_requests(estate->ledger, fuse_fd);
			fail_requests(fuse_fd);
		}
		close(fuse_fd);

		/* The waiting commands of the ring transport hold the connection too. */
		close_all("anon_inode:[io_uring]");
		if (estate->attached)
			detach_mount(estate->point, estate->identity, estate->under_fd, true);
	}
	close_all("socket:");
	return trim_trace(&estate->trace);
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

struct estate *guardian_start(void)
{
	struct estate *estate = mmap(NULL, sizeof(*estate), PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (estate == MAP_FAILED)
		return NULL;
	*estate = (struct estate){
		.fuse_fd = -1, .under_fd = -1, .trace.fd = -1, .ledger = ledger_new()};
	if (!estate->ledger)
		return NULL;

	pid_t daemon = getpid();
	pid_t child = proc_fork_sharing_files();
	if (child != 0)
		return child < 0 ? NULL : estate;

	await_death(daemon);
	_exit(settle(estate) < 0);
}
