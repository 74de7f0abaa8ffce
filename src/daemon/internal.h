/* What the files of this directory share. The main thread never waits once the mount is up. */
#pragma once

#include "daemon/daemon.h"
#include "daemon/guardian.h"
#include "fs/fs.h"
#include "serve/server.h"

struct runs {
	json_t *terms;
	unsigned expected; /* runs on this host, if their launcher says */
	unsigned joined;   /* besides the first */
	uint64_t lingerer; /* the client that waits to be the last one out */
	int64_t linger_until_ns;
};

/* One directory. */
struct mount {
	char source[PATH_MAX];
	int root_fd; /* of the source; owned by FS once there is one */
	struct mount_entry backing;
	struct attachment *place;
	struct fs *fs;
	struct fuse_session *session;
	struct server *server;
};

#define FOR_EACH_MOUNT(mount, daemon)                                                              \
	for (struct mount * (mount) = (daemon)->mounts;                                            \
	     (mount) < (daemon)->mounts + (daemon)->plan.count; (mount)++)

struct daemon {
	struct runs runs;
	struct daemon_plan plan;
	const struct config *config;
	struct guarded *guarded;
	struct connections *connections;
	struct log *log;
	atomic_int log_fd; /* of --log, or -1 */
	int event_fd;      /* wakes the main thread */

	char cwd[PATH_MAX]; /* where the mount was started */
	struct mount *mounts;
	bool user_namespace;
	bool serving; /* every mount has its server */
	struct backing_engine engine;
	bool ring; /* the transport */
	struct tracer *tracer;
	struct monitor monitor;
	struct blocked *blocked; /* null if it could not start */

	int64_t started_ns;
	int64_t signalled_ns;
	atomic_uint unmounting; /* threads that are trying a plain unmount */
	atomic_uint errands;    /* threads that start, time or stop a trace */
	atomic_bool stopping;
	atomic_bool forced; /* writeback that hangs is not waited for */
	atomic_bool flushing;
	atomic_bool done;
};

/* daemon.c: a message that whoever waits on the daemon sees, even if the log goes to a file. */
void daemon_tell(struct daemon *daemon, const char *format, ...) PRINTF_LIKE(2, 3);

/* For what has been logged already: shows it to the clients if the log is a file. */
void daemon_echo(struct daemon *daemon, const char *text);

json_t *daemon_ready_event(const struct daemon *daemon);

/* Tells CLIENT, or with 0 the launcher, to use a private namespace. */
void daemon_send_elsewhere(struct daemon *daemon, uint64_t client, const char *reason);

/* runs.c. The last returns the milliseconds until it is to be called again, or -1. */
void runs_join(struct daemon *daemon, uint64_t client, const json_t *message);
void runs_leave(struct daemon *daemon, uint64_t client, const json_t *message);
int runs_check_linger(struct daemon *daemon);

/* mounts.c: all of them together. */
struct server_state daemon_state(struct daemon *daemon);
struct snapshots daemon_snapshots(struct daemon *daemon);
size_t daemon_each_open_file(struct daemon *daemon, void (*visit)(const struct open_file *, void *),
			     void *context);

/* The mount that a command was addressed to, or the first if it names none. Null if not ours. */
struct mount *daemon_find_mount(struct daemon *daemon, const json_t *message);

/* blocked.c: threads that wait with no request in flight. All but the first take null. */
void blocked_start(struct daemon *daemon);
void blocked_stop(struct blocked *blocked);
void blocked_free(struct blocked *blocked);
void blocked_add_state(const struct blocked *blocked, struct server_state *state);
uint64_t blocked_count(const struct blocked *blocked);
json_t *blocked_to_json(struct blocked *blocked);

/* stores.c. The first comes before any thread, since it may change the namespace. */
int stores_open(struct daemon *daemon, struct error *error);
int stores_prepare_points(struct daemon *daemon, struct error *error);
void stores_lend(struct daemon *daemon, uint64_t client, const json_t *message);

/* startup.c */
void startup_announce(struct daemon *daemon, const char *doing, const char *path);
int startup_check_options(const struct config *config, struct error *error);
int startup_run(struct daemon *daemon, struct error *error);

/* session.c: mounts, and fills in the place. */
int session_check_device(struct error *error);
int session_mount(struct daemon *daemon, struct mount *mount, struct error *error);

/* status.c. The first gives the keys that a trace's header has too, for which MOUNT is null. */
json_t *status_describe_mount(const struct daemon *daemon, const struct mount *mount);
json_t *status_gather(struct daemon *daemon, const struct mount *mount);
void status_log(struct daemon *daemon);

/* recording.c. The settings lack the file and the header; the rest are commands. */
struct trace_settings recording_settings(const struct config *config);
void recording_start(struct daemon *daemon, uint64_t client, const json_t *message);
void recording_stop(struct daemon *daemon, uint64_t client, const json_t *message);
void recording_mark(struct daemon *daemon, uint64_t client, const json_t *message);

/* commands.c */
void commands_handle(void *context, uint64_t client, const json_t *message);

/* shutdown.c. Both return at once, and leave the work to a thread. */
void shutdown_begin(struct daemon *daemon, bool force);
void shutdown_if_idle(struct daemon *daemon, struct mount *mount, uint64_t client);
