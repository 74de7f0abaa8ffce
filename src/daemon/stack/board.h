/*
 * The memory that the daemon shares with the unwinders: its orders, their results, and what each of
 * them is reading. Nobody holds a lock in it, since anybody may die or hang at any time.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "daemon/stack/stacks.h"

#define BOARD_SLOTS 1024
#define BOARD_DESKS 8
#define BOARD_FATAL 32

struct posting {
	uint32_t ticket;
	bool is_final;
	struct taken_stack taken;
};

struct board_order {
	_Atomic uint32_t ticket;
	pid_t tid;
	int64_t lead_ns;     /* how long before its use it was placed */
	atomic_uint edition; /* its last bit says which posting is whole */
};

/* What an unwinder reads. A process counts as a device of its own. */
struct matter {
	uint64_t device;
	uint64_t inode;
	bool from_memory;
};

/* One unwinder's. */
struct desk {
	_Atomic pid_t pid;        /* 0 if the desk is free */
	_Atomic int64_t since_ns; /* when it turned to the matter; 0 while it is idle */
	struct matter matter;
};

struct board_mount {
	char point[PATH_MAX];
	int source_fd;
	_Atomic dev_t device;
};

struct board {
	_Atomic uint32_t placed; /* the last ticket that was given out */
	_Atomic uint32_t taken;  /* and the last that an unwinder has taken up */
	struct desk desks[BOARD_DESKS];
	struct matter fatal[BOARD_FATAL]; /* the latest over which one has died */
	unsigned fatal_count;
	struct board_order orders[BOARD_SLOTS];
	struct posting postings[BOARD_SLOTS][2];
	unsigned mount_count;
	struct board_mount mounts[];
};

struct board *board_new(const struct stacks_mount *mounts, unsigned count);
void board_free(struct board *board);

/* For the daemon, which places one order at a time. A ticket is never 0. */
uint32_t board_place(struct board *board, pid_t tid, int64_t lead_ns);
bool board_read(struct board *board, uint32_t ticket, struct posting *posting);

/* Sleeps while the last ticket is PLACED, for TIMEOUT_NS at most unless that is 0. */
void board_await(struct board *board, uint32_t placed, int64_t timeout_ns);

/* The next order's ticket and thread, or false. */
bool board_take(struct board *board, uint32_t *ticket, pid_t *tid);
void board_post(struct board *board, const struct posting *posting);

void board_turn_to(struct desk *desk, struct matter matter);

/* Whether an unwinder other than DESK's has hung on that device. */
bool board_is_hung(const struct board *board, const struct desk *desk, uint64_t device);
bool board_is_fatal(const struct board *board, struct matter matter);
