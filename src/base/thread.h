#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * Starts a named thread with a small stack and all signals blocked. With a null THREAD it is
 * detached, as any thread must be that can get stuck in the kernel.
 */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* Whether the address space has room for the few threads that ending a mount takes. */
bool thread_room_is_left(void);

/* Waits until UNTIL_NS on the monotonic clock at most. False if that time came. */
bool thread_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t until_ns);

/* Keeps the calling thread on one CPU. */
int thread_pin(unsigned cpu);
