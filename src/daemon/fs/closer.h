/*
 * Closing the last descriptor of a deleted file frees the file, which hangs when the store does. So
 * where no deadline watches, as when the kernel forgets a file, a thread of its own does it.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FEW_FDS 4

struct fd_list {
	size_t count;
	int few[FEW_FDS];
	int *more;
};

struct closer {
	pthread_mutex_t lock;
	pthread_cond_t moved;
	pthread_cond_t hurried; /* ends the pause between batches */
	pthread_cond_t settled;
	struct fd_list waiting;
	int64_t busy_since_ns; /* of the batch that is being closed; or 0 */
	unsigned settlers;
	unsigned announced; /* lists that are about to be taken */
	bool running;
	bool stopping;
};

/* Ignores a negative FD. Without memory, closes it at once. */
void fd_list_add(struct fd_list *list, int fd);
void fd_list_close(struct fd_list *list);

void closer_init(struct closer *closer);

/* Never waits. From now on closer_settle() waits for LIST too, which must be taken next. */
void closer_announce(struct closer *closer, const struct fd_list *list);

/* Empties a LIST that has been announced. Waits only if no thread can be started. */
void closer_take(struct closer *closer, struct fd_list *list);

/* Waits until what it has taken is closed, unless it seems to be stuck. */
void closer_settle(struct closer *closer);

/* False if its thread is stuck, and CLOSER therefore cannot be freed. */
bool closer_stop(struct closer *closer);
