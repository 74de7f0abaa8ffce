/*
 * The daemon's side of the shortcut: it keeps the board and the threads' queues, records what they
 * have finished, and watches what they are in. It knows a granted file only by a callback.
 */
#pragma once

#include "daemon/monitor/snapshot.h"
#include "library/shortcut/protocol.h"

struct collector;

struct granted_file {
	void *file;
	uint64_t open_flow;

	/* Builds the path in BUFFER, of RECORD_PATH_MAX bytes. Never waits on the store. */
	const char *(*path)(void *file, char *buffer, bool *deleted);
};

int collector_start(struct collector **result, struct monitor *monitor);

/* These five accept null. Stopping withdraws every grant, and records what has finished. */
void collector_stop(struct collector *collector);
void collector_free(struct collector *collector);
void collector_add_totals(struct collector *collector, struct tally *totals);
void collector_add_snapshots(struct collector *collector, struct snapshots *snapshots);

/* Records all that has finished, and tells the threads of new rules or categories. */
void collector_catch_up(struct collector *collector);

int collector_board_fd(const struct collector *collector);

/* Returns a new queue's descriptor, which is the caller's to close. */
int collector_add_thread(struct collector *collector, pid_t tid);

/* Returns an ID, or 0 if there is no room. */
uint32_t collector_grant(struct collector *collector, const struct granted_file *file);

/* No transfer begins under this grant from now on, and its file is not asked for its path again. */
void collector_withdraw(struct collector *collector, uint32_t id);

/* Waits for the transfers that had begun under it, or until GIVE_UP is set if that is not null. */
void collector_await(struct collector *collector, uint32_t grant, const atomic_bool *give_up);

void collector_choose_fault(struct collector *collector, uint32_t grant, pid_t tid,
			    struct fault_request *request);
