/* Serves a FUSE connection with a pool of workers, and keeps their deadlines. */
#pragma once

#include <fuse_lowlevel.h>

#include "base/describe.h"
#include "config/config.h"
#include "daemon/backing/backing.h"
#include "daemon/monitor/monitor.h"
#include "daemon/monitor/snapshot.h"
#include "daemon/serve/ring_table.h"
#include "daemon/trace/tracer.h"

struct server;

/* All of it must outlive the server. */
struct server_setup {
	const struct config *config;
	struct fuse_session *session; /* mounted */

	/*
	 * A clone of the session's descriptor, for requests and their answers. An invalidation can
	 * wait for a request, and so keeps its descriptor open: it must go through the session's.
	 */
	int request_fd;
	struct backing_engine *engine;
	struct monitor *monitor;
	struct tracer *tracer;
	struct log *log;
	struct ring_table *ring_table; /* null unless the ring transport is wanted */
	int event_fd;                  /* an eventfd, written when a flag of server_state changes */
};

struct server_state {
	bool ready;        /* the kernel's greeting has been answered */
	bool disconnected; /* the mount is gone */
	struct tally answered;
	unsigned workers;
	unsigned invalidations;      /* threads that wait inside the connection */
	unsigned busy;               /* requests that are not yet answered and recorded */
	unsigned overdue;            /* requests that are answered, but whose call goes on */
	int64_t oldest_writeback_ns; /* when it began; 0 if none is in flight */
};

#define RING_SWITCH "/sys/module/fuse/parameters/enable_uring"

/* Whether this process could use the ring transport. */
int ring_probe(struct error *error);

struct server *server_start(const struct server_setup *setup, struct error *error);
struct server_state server_state(struct server *server);

/* Adds what is in flight or abandoned. Never waits on a worker's call. */
void server_add_snapshots(struct server *server, struct snapshots *snapshots);

/* These add up, in any order: a flush that hangs makes requests fail before any is refused. */
enum server_ending {
	SERVER_REFUSING = 1 << 0, /* only essential requests are served */
	SERVER_FAILING = 1 << 1,  /* what is in flight gets ENOTCONN, but for these two */
	SERVER_FAILING_WRITEBACK = 1 << 2,
	SERVER_FAILING_ESSENTIAL = 1 << 3,
};

/* Enters these states for good. */
void server_wind_down(struct server *server, unsigned ending);

/* Frees the server if it is disconnected and no worker is stuck. Otherwise returns false. */
bool server_free(struct server *server);
