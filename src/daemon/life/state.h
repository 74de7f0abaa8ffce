/* The daemon, its phases, and its mounts taken together. Once they are up, its main thread never
 * waits. */
#pragma once

#include "daemon/collect/spans.h"
#include "daemon/fs/fs.h"
#include "daemon/life/guardian.h"
#include "daemon/life/plan.h"
#include "daemon/serve/server.h"

/* A daemon only moves down this list, and may skip a phase. */
enum daemon_phase {
	DAEMON_STARTING,
	DAEMON_SERVING,
	DAEMON_ENDING,    /* the shutdown thread runs, and waits for writeback */
	DAEMON_LINGERING, /* the trace is closed and the clients are told, but files are served */
	DAEMON_ENDED,     /* the same, and nothing is served: the main thread exits */
};

/* How it ends. These add up. With neither, it serves its users until they have let go. */
enum ending {
	ENDING_CUTS_OFF = 1 << 0, /* they get errors, unless another flowfs mount is among them */
	ENDING_FORCED = 1 << 1,   /* writeback that hangs is not waited for */
};

struct runs {
	json_t *terms;
	unsigned expected;    /* runs on this host, if their launcher says */
	atomic_uint joined;   /* besides the first */
	atomic_uint ended;    /* those that have told their command's status */
	atomic_int failure;   /* the first of those that was not 0 */
	uint64_t last_client; /* has ended, and keeps the mount up for runs still expected; or 0 */
	int64_t wait_until_ns;
};

/* One directory. Under the shortcut it has only a source, a backing, and its place's names. */
struct mount {
	char source[PATH_MAX];
	int root_fd; /* of the source; owned by FS once there is one */
	struct mount_entry backing;
	struct attachment *place;
	struct fs *fs;
	struct fuse_session *session;
	struct server *server;
	bool displaced; /* the user has been told that it has left the tree */
};

#define FOR_EACH_OF(mount, daemon, count)                                                          \
	for (struct mount * (mount) = (daemon)->mounts; (mount) < (daemon)->mounts + (count);      \
	     (mount)++)
#define FOR_EACH_DIRECTORY(mount, daemon) FOR_EACH_OF(mount, daemon, (daemon)->plan.count)
#define FOR_EACH_MOUNT(mount, daemon)                                                              \
	FOR_EACH_OF(mount, daemon, (daemon)->config->shortcut ? 0 : (daemon)->plan.count)

struct daemon {
	_Atomic enum daemon_phase phase;
	atomic_uint ending; /* of enum ending */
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
	struct backing_engine engine;
	bool ring; /* the transport */
	struct tracer *tracer;
	int64_t round_trip_ns; /* 0 if unknown */
	struct monitor monitor;
	struct blocked *blocked;         /* null if it could not start */
	struct kernel_side *kernel_side; /* likewise */

	uint64_t run_id; /* random, since daemons in containers may have the same pid */
	int64_t started_ns;
	int64_t signalled_ns;

	/* Detached threads, which may be stuck in any phase. Nothing is freed under them. */
	atomic_uint flush_threads;
	atomic_uint unmount_threads;
	atomic_uint trace_threads;
};

/* A control command, while it is being handled. */
struct control_command {
	struct daemon *daemon;
	struct mount *mount; /* the one that it was addressed to, or else the first */
	uint64_t client;
	const json_t *message;
};

/* The only way to change the phase. Returns the one before. */
enum daemon_phase daemon_advance(struct daemon *daemon, enum daemon_phase phase);
bool daemon_is_ending(const struct daemon *daemon);

/* What records' paths lack at their start: the one directory's path, or else "". */
const char *daemon_path_prefix(const struct daemon *daemon);

struct server_state daemon_state(struct daemon *daemon);
struct snapshots daemon_snapshots(struct daemon *daemon);
size_t daemon_each_open_file(struct daemon *daemon, void (*visit)(const struct open_file *, void *),
			     void *context);
