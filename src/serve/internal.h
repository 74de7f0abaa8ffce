/* What the files of this directory share. Lock order: pool, worker, fences. */
#pragma once

#include <signal.h>

#include "serve/request.h"
#include "serve/server.h"

#define SIGNAL_WAKE SIGRTMIN /* breaks a worker's wait for a lock */
#define INTERRUPT_SLOTS 4096
#define DYING_SLOTS 1024

struct worker {
	struct server *server;
	pthread_t thread;
	pid_t tid;
	struct backing backing;
	struct creds creds;
	struct trace_lane *lane;

	char *memory;
	struct fuse_in_header *message; /* placed so that a write's data starts on a page */
	int64_t received_ns;
	bool tmpfile;    /* the message was a TMPFILE, and now reads CREATE */
	bool last_spare; /* nobody listens while this one works */
	char paths[2][RECORD_PATH_MAX];

	/* Settles who answers. Never held across a call. */
	pthread_mutex_t lock;
	struct request *request;
	struct load answered;
	atomic_bool busy; /* from the receipt of a request to its op record */

	/* Under the pool's lock. */
	LIST_ENTRY(worker) link;
	LIST_ENTRY(worker) parked_link;
	pthread_cond_t unparked;
	bool parked;
};

struct pool {
	pthread_mutex_t lock;
	LIST_HEAD(, worker) workers;
	LIST_HEAD(, worker) parked;
	atomic_uint count;
	struct load answered; /* by workers that have left */
	unsigned wanted_listeners;
	atomic_uint listeners; /* with those on their way */
	atomic_uint lock_waiters;
};

struct interrupt {
	uint64_t unique;
	int64_t at_ns;
};

enum give_up {
	GIVE_UP_NOTHING,
	GIVE_UP_REQUESTS,
	GIVE_UP_WRITEBACK_TOO,
};

struct watchdog {
	pthread_t thread;
	struct trace_lane *lane;
	int64_t tick_ns;
	pid_t dying[DYING_SLOTS]; /* callers lately found killed */
	int64_t hurry_until_ns;
	atomic_bool asleep;
	atomic_bool in_round; /* it may have answered a request that it has yet to report */
	_Atomic enum give_up give_up;

	pthread_mutex_t lock; /* guards the rest; taken last */
	pthread_cond_t wake;
	bool roused;
	bool quit;
	struct interrupt interrupts[INTERRUPT_SLOTS];
	size_t interrupt_count; /* ever; the array holds the latest */
};

struct server {
	struct server_setup setup;
	int fd;
	size_t page_size;
	uint64_t offered_flags; /* by the kernel, in its greeting */
	int64_t allowed_ns[OP_COUNT];
	struct callers *callers;
	struct fences fences;
	struct injector injector;
	struct activity activity;
	struct pool pool;
	struct watchdog watchdog;

	atomic_bool ready;
	atomic_bool disconnected;
	atomic_bool aborting;
	atomic_bool refusing;
	atomic_uint invalidations; /* threads of wire_invalidate_later() */
	_Atomic int64_t warned_full_ns;
	_Atomic uint64_t flows;
	_Atomic uint64_t timeouts;
	_Atomic uint64_t failed;
};

/* server.c */
void server_raise(struct server *server, atomic_bool *flag);

/* request.c */
void request_record_answer(struct request *rq, struct trace_lane *lane,
			   const struct record_result *result);

/* worker.c */
struct worker *worker_current(void);
int worker_spawn(struct server *server);

/* pool.c */
int pool_start(struct server *server);
void pool_join(struct worker *worker);
void pool_leave(struct worker *worker);
void pool_stop_listening(struct worker *worker);
bool pool_resume_listening(struct worker *worker); /* false: the worker should end */
void pool_exceed_limit(struct worker *worker);
void pool_dismiss(struct server *server);

/* watchdog.c */
int watchdog_start(struct server *server);
void watchdog_stop(struct watchdog *watchdog);
void watchdog_rouse(struct watchdog *watchdog);
void watchdog_note_interrupt(struct watchdog *watchdog, uint64_t unique);

/* flight.c. Copying needs the worker's lock. */
struct flight *flights_add(struct flights *flights, const struct worker *worker, int64_t now_ns);
void flights_locate(struct flights *flights);

/* wire.c */
int wire_attach(struct server *server);
void wire_dispatch(struct worker *worker, size_t length);
void wire_answer_error(struct server *server, uint64_t unique, int error);
void wire_invalidate_later(struct server *server, uint64_t node);
