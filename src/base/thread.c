#include "base/thread.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/util.h"

#define STACK_SIZE (512 * KIB)

struct thread_start {
	const char *name;
	void *(*run)(void *);
	void *argument;
};

static void *launch_thread(void *pointer)
{
	struct thread_start launch = *(struct thread_start *)pointer;

	free(pointer);
	prctl(PR_SET_NAME, launch.name);

	/* The main thread's CPUs, and not those of a pinned thread that started this one. */
	cpu_set_t all;
	if (sched_getaffinity(getpid(), sizeof(all), &all) == 0)
		sched_setaffinity(0, sizeof(all), &all);
	return launch.run(launch.argument);
}

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
	struct thread_start *launch = malloc(sizeof(*launch));
	if (!launch)
		return -ENOMEM;
	*launch = (struct thread_start){name, run, argument};

	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	if (!thread)
		pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);

	sigset_t all;
	sigset_t before;
	pthread_t detached;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int r = pthread_create(thread ? thread : &detached, &attributes, launch_thread, launch);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_attr_destroy(&attributes);
	if (r != 0)
		free(launch);
	return -r;
}

bool thread_room_is_left(void)
{
	const size_t size = 4 * STACK_SIZE;
	void *room = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return room != MAP_FAILED && munmap(room, size) == 0;
}

bool thread_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t until_ns)
{
	struct timespec until = clock_timespec(until_ns);

	return pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until) != ETIMEDOUT;
}

int thread_pin(unsigned cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	return (int)or_errno(sched_setaffinity(0, sizeof(set), &set));
}
