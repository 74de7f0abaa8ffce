/*
 * The processes that take stacks. The keeper is forked while the daemon is small, and only sleeps
 * until there is an order. It then forks an unwinder, and another if that one hangs or dies. An
 * unwinder keeps the files that it has read, and ends when it has been idle for a while.
 */
#pragma once

#include "daemon/stack/board.h"

/* Returns the keeper's pid, or 0. They all die with the calling thread. */
pid_t unwinder_start(struct board *board);
