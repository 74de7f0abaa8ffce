/*
 * From nothing to a mount that answers. Any step may hang on the store, so each is announced: the
 * launcher keeps the deadline, and can say what did not finish.
 */
#include <fcntl.h>
#include <sys/resource.h>

#include "base/text.h"
#include "control/detach.h"
#include "daemon/internal.h"
#include "trace/sink.h"

#define MAX_FD_CACHE 1024
#define MIN_OPEN_FILES 128

static void announce(struct daemon *daemon, const char *doing, const char *path)
{
	char step[PATH_MAX + 64];

	snprintf(step, sizeof(step), "%s %s", doing, path);
	listener_broadcast(daemon->listener, json_pack("{s:s,s:i,s:o}", "event", "starting", "pid",
						       getpid(), "step", printable_json(step)));
}

/* Returns the limit now in force. */
static rlim_t raise_limit(int resource)
{
	struct rlimit limit = {0};

	getrlimit(resource, &limit);
	struct rlimit raised = {limit.rlim_max, limit.rlim_max};
	return setrlimit(resource, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

static int start_engine(struct daemon *daemon, unsigned *fd_cache, struct error *error)
{
	const struct config *config = daemon->config;
	long files = (long)MIN(raise_limit(RLIMIT_NOFILE), 1 << 20);

	/* The caller's own limit on file size is what counts, and the kernel has applied it. */
	raise_limit(RLIMIT_FSIZE);

	if (files < MIN_OPEN_FILES)
		return error_set(error, -EMFILE,
				 "the limit on open files is %ld, and flowfs needs %d (ulimit -n)",
				 files, MIN_OPEN_FILES);
	if (config->fd_cache > files / 2)
		return error_set(
			error, -EMFILE,
			"--fd-cache %u is over half the limit on open files, %ld (ulimit -n)",
			config->fd_cache, files);

	/* An eighth is for descriptors that last one request, for the trace and for the socket. */
	*fd_cache = config->fd_cache ? config->fd_cache : (unsigned)MIN(files / 8, MAX_FD_CACHE);
	int r = backing_engine_init(&daemon->engine, files - *fd_cache - MAX(files / 8, 48));
	if (r < 0)
		return error_set(error, r, "cannot open /proc/self/fd (%s): flowfs needs /proc",
				 strerror(-r));

	r = config->engine == ENGINE_SYNC ? 0 : backing_engine_probe(&daemon->engine);
	if (r < 0 && config->engine == ENGINE_URING)
		return error_set(
			error, r,
			"io_uring is not available here (%s): use --engine sync, or have kernel.io_uring_disabled or the seccomp filter changed",
			strerror(-r));
	if (r < 0)
		log_message(daemon->log,
			    "io_uring is not available here (%s): using the sync engine",
			    strerror(-r));
	return 0;
}

static int choose_transport(struct daemon *daemon, struct error *error)
{
	enum transport wanted = daemon->config->transport;
	struct error why;

	daemon->ring = wanted != TRANSPORT_DEVICE && server_probe_ring(&why) == 0;
	daemon->engine.wide_rings = daemon->ring;
	if (wanted == TRANSPORT_RING && !daemon->ring)
		return error_set(error, -EOPNOTSUPP, "cannot use --transport ring: %s", why.text);
	return 0;
}

/* A scheduler may have killed an earlier daemon together with its guardian. */
static int clear_mountpoint(struct daemon *daemon, struct error *error)
{
	struct mount_entry entry;
	struct error ignored;

	while (mounts_find_flowfs(daemon->plan.mountpoint, &entry, &ignored) == 0) {
		int r = detach_if_dead(&entry, error);
		if (r == -ESRCH)
			continue;
		if (r == -EALREADY)
			listener_broadcast(daemon->listener,
					   json_pack("{s:s,s:o}", "event", "occupied", "mount",
						     hex_json(entry.point)));
		if (r < 0)
			return r;
		daemon_tell(daemon, "removed a dead flowfs mount from %s", entry.point);
	}
	return 0;
}

static int open_directory(const char *role, const char *typed, char *real, struct error *error)
{
	int fd = realpath(typed, real) ? open(real, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;

	if (fd < 0)
		return error_set(error, -errno, "cannot use '%s' as the %s: %s", typed, role,
				 strerror(errno));
	return fd;
}

static int open_store(struct daemon *daemon, unsigned fd_cache, struct error *error)
{
	const struct daemon_plan *plan = &daemon->plan;

	announce(daemon, "opening", plan->directory);
	int r = clear_mountpoint(daemon, error);
	if (r < 0)
		return r;

	int root_fd = open_directory("directory", plan->directory, daemon->source, error);
	if (root_fd < 0)
		return root_fd;
	daemon->root_fd = root_fd;
	r = fs_new(&daemon->fs, root_fd, daemon->config, &daemon->engine, daemon->log, fd_cache);
	if (r < 0)
		return error_set(error, r, "cannot use '%s' as the directory: %s", plan->directory,
				 strerror(-r));
	mounts_holding(daemon->source, &daemon->backing);

	announce(daemon, "opening", plan->mountpoint);
	r = open_directory("mount point", plan->mountpoint, daemon->estate->point, error);
	daemon->estate->under_fd = r;
	if (r >= 0 && strcmp(daemon->estate->point, "/") == 0)
		return error_set(error, -EINVAL, "cannot mount over /: give another mount point");
	return MIN(r, 0);
}

static int open_log(struct daemon *daemon, struct error *error)
{
	const char *path = daemon->config->log;
	if (!path)
		return 0;

	announce(daemon, "opening the log", path);
	int fd =
		open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOCTTY | O_NONBLOCK | O_CLOEXEC, 0600);
	if (fd < 0 || fcntl(fd, F_SETFL, O_APPEND) < 0)
		return error_set(error, -errno, "cannot open the log '%s': %s", path,
				 strerror(errno));
	daemon->log_fd = fd;
	return 0;
}

/* A trace that names a directory gets a file of its own there, for each host and run. */
static int name_trace(struct daemon *daemon, struct error *error)
{
	struct config *config = daemon->plan.config;
	bool slash = config->trace[strlen(config->trace) - 1] == '/';
	char path[PATH_MAX];
	struct stat found;

	if (!sink_expand(path, sizeof(path), config->trace, tracer_host(daemon->tracer)))
		return 0;
	if (slash && mkdir(path, 0777) < 0 && errno != EEXIST)
		return error_set(error, -errno, "cannot create the trace directory '%s': %s", path,
				 strerror(errno));
	if (stat(path, &found) < 0 || !S_ISDIR(found.st_mode))
		return 0;

	char started[32];
	struct tm utc;
	strftime(started, sizeof(started), "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){time(NULL)}, &utc));
	snprintf(path, sizeof(path), "%s%sflowfs-%%h-%s-%%p.jsonl", config->trace, slash ? "" : "/",
		 started);
	return config_set(config, "trace", path, error);
}

/* Before mounting, so that a trace inside the directory does not pass through the mount. */
static int start_trace(struct daemon *daemon, const char *cwd, struct error *error)
{
	const struct config *config = daemon->config;

	daemon->tracer = tracer_new(daemon->log, &daemon->estate->trace);
	if (!daemon->tracer)
		return error_set(error, -ENOMEM, "cannot start the tracer: out of memory");

	announce(daemon, "creating the trace", config->trace);
	bool untraced = config->no_trace;
	int r = name_trace(daemon, error);
	daemon->plan.config->no_trace = untraced;
	if (r < 0 || untraced)
		return r;

	AUTO_JSON json_t *header = status_describe_mount(daemon);
	struct trace_settings settings = recording_settings(config);
	settings.directory_fd = AT_FDCWD;
	settings.directory_name = cwd;
	settings.path = config->trace;
	settings.header = header;
	return tracer_start(daemon->tracer, &settings, error);
}

static void warn_of_bypass(struct daemon *daemon, const char *cwd)
{
	const char *point = daemon->estate->point;
	struct stat covered;

	if (!daemon->plan.for_run && path_is_within(cwd, point))
		daemon_tell(
			daemon,
			"warning: your working directory is inside %s, and a shell that is already there bypasses the mount until it runs: cd \"$PWD\"",
			point);
	if (!daemon->config->allow_other && strcmp(point, daemon->source) == 0 &&
	    fstat(daemon->estate->under_fd, &covered) == 0 && covered.st_uid != getuid())
		daemon_tell(
			daemon,
			"warning: %s is not yours, and its other users on this host are shut out while it is mounted over; another mount point (--mountpoint) avoids that",
			point);
}

static int start_serving(struct daemon *daemon, struct error *error)
{
	announce(daemon, "mounting on", daemon->estate->point);
	int r = session_mount(daemon, error);
	if (r < 0)
		return r;

	fs_set_own_device(daemon->fs, daemon->estate->identity.device);
	r = listener_open(daemon->listener, daemon->estate->identity, daemon->plan.meeting_fd);
	if (r < 0)
		return error_set(error, r, "cannot open the control socket: %s", strerror(-r));
	if (chdir("/") < 0)
		return error_set(error, -errno, "cannot change to /: %s", strerror(errno));

	daemon->server =
		server_start(&(struct server_setup){daemon->config, daemon->session,
						    &daemon->engine, daemon->tracer, daemon->log,
						    daemon->ring ? daemon->estate->ledger : NULL,
						    daemon->event_fd},
			     error);
	return daemon->server ? 0 : -EAGAIN;
}

static int check_options(const struct config *config, struct error *error)
{
	if (config->allow_other && geteuid() != 0)
		return error_set(
			error, -EPERM,
			"--allow-other needs root: only root can act with each caller's own permissions");
	return session_check_device(error);
}

int startup_run(struct daemon *daemon, struct error *error)
{
	char *cwd = daemon->cwd;
	unsigned fd_cache = 0;

	if (!getcwd(cwd, sizeof(daemon->cwd)))
		snprintf(cwd, sizeof(daemon->cwd), ".");

	int r = check_options(daemon->config, error);
	if (r == 0)
		r = open_log(daemon, error);
	if (r == 0)
		r = start_engine(daemon, &fd_cache, error);
	if (r == 0)
		r = choose_transport(daemon, error);
	if (r == 0)
		r = open_store(daemon, fd_cache, error);
	if (r == 0)
		r = start_trace(daemon, cwd, error);
	if (r < 0)
		return r;

	warn_of_bypass(daemon, cwd);
	r = start_serving(daemon, error);
	if (r < 0 && !daemon->config->no_trace)
		tracer_discard(daemon->tracer);
	return r;
}
