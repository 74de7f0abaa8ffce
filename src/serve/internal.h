/* What the files of this directory share. Lock order: pool, worker, fences. */
#pragma once

#include <signal.h>

#include "base/proc.h"
#include "base/thread.h"
#include "serve/old_kernel.h"
#include "serve/request.h"
#include "serve/ring.h"
#include "serve/server.h"

#define SIGNAL_WAKE SIGURG /* breaks a worker's wait for a lock; repeats of it do not queue */
#define INTERRUPT_SLOTS 4096
#define DYING_SLOTS 1024

/* One for each CPU. */
struct seat {
	_Alignas(CACHE_LINE) unsigned cpu;
	bool allowed; /* the CPU is in the daemon's set */

	/* On /dev/fuse. */
	_Atomic pid_t tid; /* the latest caller from here, and when */
	_Atomic int64_t active_ns;
	atomic_bool held;           /* changes under the pool's lock, */
	LIST_HEAD(, worker) parked; /* as does this */

	/* On the ring. */
	atomic_uint waiting; /* workers */
	unsigned spares;     /* the keeper's entries */
};

struct worker {
	struct seat *seat;
	struct server *server;
	pthread_t thread;
	pid_t tid;
	struct backing backing;
	struct creds creds;
	struct trace_feed *feed;

	char *memory;
	char *scratch;
	struct fuse_in_header *message; /* placed so that a write's data starts on a page */
	int64_t received_ns;
	int64_t served_ns;  /* how long the request took */
	bool tmpfile;       /* the message was a TMPFILE, and now reads CREATE */
	long sleeps_before; /* 0 unless the caller shares its seat */
	bool holds_seat;
	bool served_neighbour; /* the caller is bound to our CPU */

	void (*duty)(struct worker *worker); /* null unless it is of the reserve */
	bool last; /* nobody else could take the next request, so it must not call the store */

	bool on_ring;
	bool replied;
	struct ring_entry *entry; /* the watchdog takes it away when it answers */
	struct ring_header *view; /* our mapping of its pages */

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
	atomic_uint count;
	struct load answered; /* by workers that have left */
	struct seat *seats;
	unsigned seat_count;
	atomic_uint held_seats;
	atomic_uint lock_waiters;
	atomic_uint parked;
	_Atomic int64_t short_until_ns; /* a worker has lately failed to start */

	/* What every request writes shares one cache line. */
	_Alignas(CACHE_LINE) atomic_uint listeners; /* on /dev/fuse, with those on their way */
	atomic_uint working;                        /* requests, and calls that were given up on */
	_Atomic int64_t taken_ns;                   /* when a listener last got a message */
	_Atomic int64_t eager_until_ns;             /* till then, a spare always listens */
};

struct reserve {
	pthread_mutex_t lock; /* taken last */
	pthread_cond_t changed;
	STAILQ_HEAD(, ring_entry) unserved;
	int backlog;
	off_t end;        /* of the backlog; 0 while the porter is free */
	int64_t taken_ns; /* when the porter began its present request */
	atomic_uint owed; /* closes and unlocks in the backlog whose callers have gone on */
	_Atomic int64_t writeback_ns; /* when writeback first joined the backlog; 0 if none has */
	bool dismissed;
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
	struct trace_feed *feed;
	int64_t tick_ns;
	pid_t dying[DYING_SLOTS]; /* callers lately found killed */
	int64_t hurry_until_ns;
	int64_t told_trial_ns; /* when it last spoke of a request on trial */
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
	struct old_kernel old_kernel;
	int64_t allowed_ns[OP_COUNT];
	struct fences fences;
	struct pool pool;
	struct reserve reserve;
	struct watchdog watchdog;
	struct keeper *_Atomic keeper; /* null on /dev/fuse */

	_Atomic uint64_t regular_node; /* one that the kernel probably holds: see nudge_queue() */

	atomic_bool ready;
	atomic_bool disconnected;
	atomic_bool aborting;
	atomic_bool refusing;
	atomic_uint invalidations; /* threads of wire_invalidate_later() */
	_Atomic int64_t warned_full_ns;
	_Atomic uint64_t timeouts;
	_Atomic uint64_t failed;
};

/* server.c */
void server_raise(struct server *server, atomic_bool *flag);

/* admission.c. Leave whether entering was allowed or not. */
int admission_enter(struct request *rq);
void admission_leave(struct request *rq);

/* Whether refusing it would lose data, or leak a lock or a file. */
bool admission_is_essential(const struct fuse_in_header *message);

/* Serves the worker's message, or leaves it and its ring entry to the porter. */
void admission_dispatch(struct worker *worker, size_t length);

/* reserve.c */
void reserve_init(struct reserve *reserve);
int reserve_start(struct server *server);
void reserve_dismiss(struct reserve *reserve);
void reserve_turn_away(struct reserve *reserve, struct ring_entry *entry);
bool reserve_porter_is_free(struct reserve *reserve); /* waits a moment for that */

/* Copies the worker's message for the porter, who answers it unless it is ANSWERED otherwise. */
bool reserve_defer(struct worker *worker, size_t length, bool answered);

/* request.c */
void request_record_answer(struct request *rq, struct trace_feed *feed,
			   const struct record_result *result);

/* worker.c */
struct worker *worker_current(void);

/* It listens on /dev/fuse, or serves ENTRY if there is one. */
int worker_spawn(struct server *server, struct seat *seat, bool holds_seat,
		 struct ring_entry *entry);
int worker_spawn_reserve(struct server *server, const char *name, void (*duty)(struct worker *));

/* pool.c */
int pool_init(struct pool *pool);
int pool_start(struct server *server);
void pool_join(struct worker *worker);
void pool_leave(struct worker *worker);
void pool_stop_listening(struct worker *worker);
bool pool_resume_listening(struct worker *worker); /* false: the worker should end */

/* CALLER may be null. OVERLAPS: the kernel may send more like it without waiting for this one. */
void pool_place(struct worker *worker, const struct caller *caller, bool overlaps);
void pool_expect_wait(struct worker *worker);

/* For the watchdog. Returns whether nobody was listening. */
bool pool_watch(struct server *server, int64_t now_ns);
void pool_dismiss(struct server *server);

/* watchdog.c */
int watchdog_start(struct server *server);
void watchdog_stop(struct watchdog *watchdog);
void watchdog_rouse(struct watchdog *watchdog);
void watchdog_note_interrupt(struct watchdog *watchdog, uint64_t unique);

/* snapshot.c. Copying needs the worker's lock. */
struct snapshot *snapshots_add(struct snapshots *snapshots, const struct worker *worker,
			       int64_t now_ns);
void snapshots_locate(struct snapshots *snapshots);

/* wire.c */
int wire_attach(struct server *server);
void wire_dispatch(struct worker *worker, size_t length);
void wire_answer_error(struct worker *worker, int error); /* needs the worker's lock */
void wire_invalidate_later(struct server *server, uint64_t node);
