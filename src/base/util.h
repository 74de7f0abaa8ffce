/* Small macros, and cleanup attributes that stand in for goto ladders. */
#pragma once

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h> /* MIN, MAX */
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))
#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))
/* clang 14 does not count the cleanup as a use. */
#define CLEANUP(function) __attribute__((cleanup(function), unused))

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define CACHE_LINE 64

static inline void cleanup_free(void *pointer)
{
	free(*(void **)pointer);
}

static inline void cleanup_close(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}

#define AUTO_FREE CLEANUP(cleanup_free)
#define AUTO_CLOSE CLEANUP(cleanup_close)

/* Takes a descriptor out of an AUTO_CLOSE variable. */
static inline int take_fd(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

/* Turns a system call's result into ours: the value, or a negative errno. */
static inline long or_errno(long result)
{
	return result < 0 ? -errno : result;
}

/* Gives the array LIST, which has ROOM items of SIZE, room for NEEDED. False without memory. */
#define RESERVE_ITEMS(list, room, needed, size)                                                    \
	((needed) <= (room) || ({                                                                  \
		 size_t room_ = 2 * (needed) + 6;                                                  \
		 void *longer_ = reallocarray(list, room_, size);                                  \
		 longer_ && ((list) = longer_, (room) = room_);                                    \
	 }))
#define RESERVE(list, room, needed) RESERVE_ITEMS(list, room, needed, sizeof(*(list)))
