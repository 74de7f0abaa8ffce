/*
 * Preloaded, adds to the monotonic clock the nanoseconds in the first 8 bytes of the file
 * $FAST_CLOCK, which another process may raise at any time.
 */
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_S 1000000000
#define LOOK_EVERY_NS 2000000

static _Atomic int64_t none, *ahead_ns = &none;
static __typeof__(clock_gettime) *read_clock;
static __typeof__(pthread_cond_clockwait) *wait_until;

__attribute__((constructor)) static void start(void)
{
	int fd = open(getenv("FAST_CLOCK") ?: "", O_RDONLY);
	void *mapped = mmap(NULL, sizeof(none), PROT_READ, MAP_SHARED, fd, 0);

	read_clock = dlsym(RTLD_NEXT, "clock_gettime");
	wait_until = dlsym(RTLD_NEXT, "pthread_cond_clockwait");
	ahead_ns = mapped == MAP_FAILED ? &none : mapped;
	close(fd);
}

static int64_t ns_of(const struct timespec *time)
{
	return time->tv_sec * NS_PER_S + time->tv_nsec;
}

static struct timespec time_of(int64_t ns)
{
	return (struct timespec){ns / NS_PER_S, ns % NS_PER_S};
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
	if (!read_clock)
		start();

	int r = read_clock(clock, now);
	if (r == 0 && clock == CLOCK_MONOTONIC)
		*now = time_of(ns_of(now) + *ahead_ns);
	return r;
}

/* It wakes for nothing now and then, as any wait may. */
int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
			   const struct timespec *until)
{
	struct timespec now;

	read_clock(clock, &now);

	int64_t left_ns = ns_of(until) - *ahead_ns - ns_of(&now);
	struct timespec soon = time_of(ns_of(&now) + MAX(0, MIN(left_ns, LOOK_EVERY_NS)));
	int r = wait_until(condition, mutex, clock, &soon);
	return r == ETIMEDOUT && left_ns > LOOK_EVERY_NS ? 0 : r;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
