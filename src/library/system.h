/*
 * The library's own way to the kernel and the clock. It passes by every wrapper, ours and those of
 * other tracers or of faketime, and is never a cancellation point.
 */
#pragma once

#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>

/* Returns a negative errno, and leaves errno itself alone. */
long system_call(long number, long a, long b, long c, long d, long e, long f);

#define SYSTEM_CALL_(number, a, b, c, d, e, f, ...)                                                \
	system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define SYSTEM(...) SYSTEM_CALL_(SYS_##__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

int64_t system_clock_ns(clockid_t clock);

static inline int64_t system_now_ns(void)
{
	return system_clock_ns(CLOCK_MONOTONIC);
}

void system_sleep_ns(int64_t ns);

/* Zeros that take no memory until they are used, at PLACE unless that is null. Null if it fails. */
void *system_map_private(void *place, size_t size);

/*
 * The definition of NAME that follows this library's, or with IN_LIBC the C library's own. Null if
 * there is none. Unlike dlsym() it takes no lock and no memory, so a wrapper may call it in a
 * signal handler, in malloc() or after a fork, and it needs no libdl.
 */
void *system_find(const char *name, bool in_libc);

/* The same in one object: the address, and the symbol. */
void *system_find_in(const struct link_map *map, const char *name);
const ElfW(Sym) * system_symbol(const struct link_map *map, const char *name);

/* What ITEM of that object's dynamic section points to. */
const void *system_table(const struct link_map *map, const ElfW(Dyn) * item);
