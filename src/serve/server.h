/* Serves a FUSE connection with a pool of workers, and keeps their deadlines. */
#pragma once

#include <fuse_lowlevel.h>

#include "backing/backing.h"
#include "config/config.h"
#include "serve/monitor.h"
#include "serve/ring_table.h"
#include "trace/tracer.h"

struct server;

/* All of it must outlive the server. */
struct server_setup {
	const struct config *config;
	struct fuse_session *session; /* mounted */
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
	bool aborting;     /* a deadline was missed under --on-timeout abort */
	struct load answered;
	uint64_t timeouts;
	uint64_t failed; /* requests that a deadline failed */
	unsigned workers;
	unsigned invalidations;      /* threads that wait inside the connection */
	unsigned busy;               /* requests that are not yet answered and recorded */
	unsigned overdue;            /* requests that are answered, but whose call goes on */
	int64_t oldest_writeback_ns; /* when it began; 0 if none is in flight */
};

/* A request that is in a worker's hands. */
struct snapshot {
	struct record_request record;
	struct record_wait wait;
	bool abandoned;
	uint64_t behind; /* the hung flow for which its deadline was cut short */
	pid_t worker_tid;
	char wchan[64];
	char *strings; /* what the record points into */
};

struct snapshots {
	struct snapshot *list;
	size_t count;
};

#define RING_SWITCH "/sys/module/fuse/parameters/enable_uring"

/* Whether this process could use the ring transport. */
int server_probe_ring(struct error *error);

struct server *server_start(const struct server_setup *setup, struct error *error);
struct server_state server_state(struct server *server);

/* What is in flight or abandoned on COUNT servers, oldest first. Never waits on a worker's call. */
struct snapshots server_snapshots(struct server *const *servers, size_t count);
void snapshots_free(struct snapshots *snapshots);

/* "/f, offset 0, size 4096, rank 3, pid 42, host n01, flow 9": a request, for messages. */
struct request_text {
	char text[2048];
};

struct request_text request_describe(const struct record_request *record, const char *host);

/* From now on only essential requests are served. */
void server_refuse_new(struct server *server);

/* Answers all that is in flight with ENOTCONN, now and from now on; writeback only if told so. */
void server_give_up(struct server *server, bool writeback_too);

/* Frees the server if it is disconnected and no worker is stuck. Otherwise returns false. */
bool server_free(struct server *server);
