#include "daemon/life/startup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/resource.h>

#include "base/text.h"
#include "control/unmounted.h"
#include "daemon/collect/spans.h"
#include "daemon/life/messages.h"
#include "daemon/life/metrics.h"
#include "daemon/life/recording.h"
#include "daemon/life/round_trip.h"
#include "daemon/life/session.h"
#include "daemon/life/status.h"
#include "daemon/life/stores.h"
#include "daemon/trace/sink.h"
#include "library/protocol.h"

#define MAX_FD_CACHE 1024
#define MIN_OPEN_FILES 128
#define LOG_PATIENCE_NS (100 * NS_PER_MS)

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

	/* The kernel's side takes its share from the engine, which is otherwise idle. */
	if (config->shortcut) {
		daemon->engine.fds_left = files;
		return 0;
	}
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
	struct error why;

	/* Only on request: it is no faster, and its teardown had kernel faults until Linux 7.2. */
	daemon->ring = daemon->config->transport == TRANSPORT_RING;
	daemon->engine.wide_urings = daemon->ring;
	if (daemon->ring && ring_probe(&why) != 0)
		return error_set(error, -EOPNOTSUPP, "cannot use --transport ring: %s", why.text);
	return 0;
}

static int make_filesystems(struct daemon *daemon, unsigned fd_cache, struct error *error)
{
	FOR_EACH_MOUNT(mount, daemon) {
		daemon_announce(daemon, "opening", mount->source);
		int r = fs_new(&mount->fs, mount->root_fd, daemon->config, &daemon->engine,
			       daemon->log, MAX(fd_cache / daemon->plan.count, 1));
		if (r < 0)
			return error_set(error, r, "cannot use '%s' as the directory: %s",
					 mount->source, strerror(-r));
		if (daemon->plan.count > 1)
			fs_set_prefix(mount->fs, mount->place->point);
		if (daemon->user_namespace)
			fs_map_only_own_ids(mount->fs);
	}
	return 0;
}

static int open_log(struct daemon *daemon, struct error *error)
{
	const char *path = daemon->config->log;
	if (!path)
		return 0;

	daemon_announce(daemon, "opening the log", path);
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

static int make_tracer(struct daemon *daemon, struct error *error)
{
	daemon->tracer = tracer_new(daemon->log, &daemon->guarded->trace);
	if (!daemon->tracer)
		return error_set(error, -ENOMEM, "cannot start the tracer: out of memory");
	return 0;
}

/* Before mounting, so that a trace inside the directory does not pass through the mount. */
static int start_trace(struct daemon *daemon, const char *cwd, struct error *error)
{
	const struct config *config = daemon->config;

	daemon_announce(daemon, "creating the trace", config->trace);
	bool untraced = config->no_trace;
	int r = name_trace(daemon, error);
	daemon->plan.config->no_trace = untraced;
	if (r < 0 || untraced)
		return r;

	AUTO_JSON json_t *header = status_describe_trace(daemon, config);
	struct trace_settings settings = recording_settings(config);
	settings.directory_fd = AT_FDCWD;
	settings.directory_name = cwd;
	settings.path = config->trace;
	settings.header = header;
	settings.header_waits = true;
	return tracer_start(daemon->tracer, &settings, error);
}

static void warn_of_bypass(struct daemon *daemon, const struct mount *mount)
{
	const char *point = mount->place->point;
	struct stat covered;

	if (!daemon->plan.for_run && path_is_within(daemon->cwd, point))
		daemon_tell(
			daemon,
			"warning: your working directory is inside %s, and a shell that is already there bypasses the mount until it runs: cd \"$PWD\"",
			point);
	if (!daemon->config->allow_other && !daemon->plan.private &&
	    strcmp(point, mount->source) == 0 && fstat(mount->place->under_fd, &covered) == 0 &&
	    covered.st_uid != getuid())
		daemon_tell(
			daemon,
			"warning: %s is not yours, and its other users on this host are shut out while it is mounted over; another mount point (--mountpoint)%s avoids that",
			point, daemon->plan.for_run ? " or --namespace private" : "");
}

/* The kernel asks the server about each directory on the way, and no request of ours covers that.
 */
static void note_remote_path(struct daemon *daemon)
{
	FOR_EACH_MOUNT(mount, daemon) {
		const struct mount_entry *store = &mount->backing;

		if (!mount_is_remote(store) || strcmp(mount->place->point, store->point) == 0 ||
		    !path_is_within(mount->place->point, store->point))
			continue;
		daemon_tell(
			daemon,
			"note: %s is below the root of a network filesystem (%s), so a hang on the way to it is reported but cannot be failed; naming %s gives full deadlines",
			mount->place->point, store->type, store->point);
		return;
	}
}

static int attach(struct daemon *daemon, struct mount *mount, struct error *error)
{
	daemon_announce(daemon, "mounting on", mount->place->point);
	int r = session_mount(daemon, mount, error);
	if (r < 0)
		return r;

	fs_set_own_device(mount->fs, mount->place->identity.device);
	stacks_set_device(daemon->monitor.stacks, (unsigned)(mount - daemon->mounts),
			  mount->place->identity.device);
	r = connections_open(daemon->connections, mount->place->identity);
	if (r < 0)
		return error_set(error, r, "cannot open the control socket: %s", strerror(-r));
	return 0;
}

/* A mount is of use without that channel, but the shortcut has no other. */
static int start_collecting(struct daemon *daemon, struct error *error)
{
	bool shortcut = daemon->config->shortcut;
	char name[SPAN_SOCKET_MAX];
	char quick[SPAN_SOCKET_MAX + sizeof(QUICK_SOCKET_SUFFIX)];

	snprintf(name, sizeof(name), "flowfs-spans/%016" PRIx64, identity_random());
	snprintf(quick, sizeof(quick), "%s" QUICK_SOCKET_SUFFIX, name);
	struct spans_listening listening = {
		.name = name,
		.fd = channel_listen(name),
		.is_allowed = channel_is_allowed,
		.needs_living_peers = channel_needs_living_peers(),
		.quick_fd = shortcut ? channel_listen(quick) : -1,
		.root = shortcut && *daemon_path_prefix(daemon) ? daemon->mounts->source : NULL,
	};
	int r = MIN(listening.fd, shortcut ? listening.quick_fd : 0);
	if (r >= 0)
		r = spans_start(&daemon->monitor, &listening);
	if (r < 0 && shortcut)
		return error_set(error, r, "cannot start the shortcut: %s", strerror(-r));
	if (r < 0)
		log_message(daemon->log, "spans are not recorded, and their deadlines not kept: %s",
			    strerror(-r));
	return 0;
}

static int offer_directories(struct daemon *daemon, struct error *error)
{
	FOR_EACH_DIRECTORY(mount, daemon)
	{
		int r = connections_open_socket(
			daemon->connections,
			unmounted_listen(mount->source, spans_socket(daemon->monitor.spans)));
		if (r < 0)
			return error_set(error, r, "cannot open the control socket: %s",
					 strerror(-r));
	}
	if (daemon->config->mount_options)
		daemon_tell(daemon, "note: --shortcut mounts nothing, so -o %s has no effect",
			    daemon->config->mount_options);
	return 0;
}

static int serve_mounts(struct daemon *daemon, struct error *error)
{
	FOR_EACH_MOUNT(mount, daemon) {
		warn_of_bypass(daemon, mount);
		int r = attach(daemon, mount, error);
		if (r < 0)
			return r;
	}
	FOR_EACH_MOUNT(mount, daemon) {
		mount->server = server_start(
			&(struct server_setup){
				.config = daemon->config,
				.session = mount->session,
				.request_fd = mount->place->request_fd,
				.engine = &daemon->engine,
				.monitor = &daemon->monitor,
				.tracer = daemon->tracer,
				.log = daemon->log,
				.ring_table = daemon->ring ? mount->place->ring_table : NULL,
				.event_fd = daemon->event_fd,
			},
			error);
		if (!mount->server)
			return -EAGAIN;

		int r = daemon->user_namespace ? fs_introduce_root(mount->fs, mount->place->point)
					       : 0;
		if (r < 0)
			return error_set(error, r, "the mount on %s does not answer: %s",
					 mount->place->point, strerror(-r));
	}

	daemon->round_trip_ns =
		round_trip_measure(daemon->mounts->fs, daemon->mounts->place->point);
	return 0;
}

static int start_serving(struct daemon *daemon, struct stacks *stacks, struct error *error)
{
	if (monitor_init(&daemon->monitor, daemon->config, daemon->tracer, daemon->log, stacks,
			 daemon->event_fd) < 0)
		return error_set(error, -ENOMEM, "cannot start the daemon: out of memory");
	if (chdir("/") < 0)
		return error_set(error, -errno, "cannot change to /: %s", strerror(errno));

	FOR_EACH_DIRECTORY(mount, daemon)
	{
		locator_add_store(&daemon->monitor.locator, daemon->tracer, daemon->log,
				  mount->source, strlen(daemon_path_prefix(daemon)), mount->root_fd,
				  &mount->backing);
	}

	int r = start_collecting(daemon, error);
	if (r == 0)
		r = daemon->config->shortcut ? offer_directories(daemon, error)
					     : serve_mounts(daemon, error);
	if (r < 0)
		return r;

	AUTO_JSON json_t *header = status_describe_mount(daemon, NULL);
	tracer_complete_header(daemon->tracer, header);

	r = daemon->plan.meeting_fd < 0
		    ? 0
		    : connections_open_meeting(daemon->connections, daemon->plan.meeting_fd);
	if (r < 0)
		return error_set(error, r, "cannot open the control socket: %s", strerror(-r));
	if (daemon->plan.for_run)
		note_remote_path(daemon);
	return 0;
}

/* While no file on a store is open, and the log's is the only other thread and at rest. */
static struct stacks *start_stacks(struct daemon *daemon)
{
	AUTO_FREE struct stacks_mount *mounts = calloc(daemon->plan.count, sizeof(*mounts));
	unsigned count = 0;

	if (!mounts)
		return NULL;
	FOR_EACH_MOUNT(mount, daemon)
		mounts[count++] = (struct stacks_mount){mount->place->point, mount->root_fd};
	log_flush(daemon->log, LOG_PATIENCE_NS);
	return stacks_start(mounts, count);
}

int startup_check_options(const struct config *config, struct error *error)
{
	if (config->shortcut)
		return 0;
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

	int r = stores_prepare_points(daemon, error);
	if (r < 0)
		return r;

	struct stacks *stacks = start_stacks(daemon);
	r = open_log(daemon, error);
	if (r == 0)
		r = start_engine(daemon, &fd_cache, error);
	if (r == 0 && !daemon->config->shortcut)
		r = choose_transport(daemon, error);
	if (r == 0)
		r = make_filesystems(daemon, fd_cache, error);
	if (r == 0)
		r = make_tracer(daemon, error);
	if (r == 0)
		r = metrics_start(daemon, error);
	if (r == 0)
		r = start_trace(daemon, cwd, error);
	if (r < 0)
		return r;

	r = start_serving(daemon, stacks, error);
	if (r < 0 && !daemon->config->no_trace)
		tracer_discard(daemon->tracer);

	/* Only now, since the next daemon will make a trace of the same name. */
	if (r == -EPERM && daemon->plan.may_move)
		daemon_send_elsewhere(daemon, 0, error->text);
	return r;
}
