/* Signal handlers and cancellation, in the middle of transfers. */
#include "traps.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>

enum {
	INTERRUPTIONS = 200
};

static int target;
static volatile sig_atomic_t handled;
static sigjmp_buf escape;

static void tick(void (*handler)(int), long microseconds)
{
	struct itimerval timer = {{0, microseconds}, {0, microseconds}};

	sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART},
		  NULL);
	setitimer(ITIMER_REAL, &timer, NULL);
}

static void write_one(int number)
{
	if (number == SIGALRM && handled < INTERRUPTIONS && write(target, "x", 1) == 1)
		handled++;
}

SCENARIO(handler_that_writes)
{
	target = used("f");
	tick(write_one, 100);
	for (int i = 0; i < 3000; i++)
		MUST(write(target, "x", 1) == 1);
	while (handled < INTERRUPTIONS)
		pause();
	tick(SIG_IGN, 0);
	WROTE(3000 + INTERRUPTIONS);
	SHOW(position(target));
}

static void jump(int number)
{
	handled++;
	siglongjmp(escape, number);
}

/* How much was written varies, but a write that never happened must leave no hole. */
static void check_and_reset(void)
{
	long holes = 0;
	long got;

	SHOW(position(target) - size_of(target));
	for (long at = 0; (got = pread(target, buffer, PAGE, at)) > 0; at += got)
		holes += memchr(buffer, 0, got) != NULL;
	SHOW(holes);
	dprintf(2, "%ld bytes landed\n", size_of(target));
	MUST(ftruncate(target, 0) == 0);
	close(used("last"));
	usleep(600000); /* past the deadline of a call that still seems to be in flight */
}

SCENARIO(handler_that_jumps)
{
	target = used("f");
	if (!sigsetjmp(escape, 1))
		tick(jump, 100);
	while (handled < INTERRUPTIONS)
		MUST(write(target, "x", 1) == 1);
	tick(SIG_IGN, 0);
	check_and_reset();
}

static void *write_for_ever(void *started)
{
	while (write(target, "x", 1) == 1)
		__atomic_store_n((int *)started, 1, __ATOMIC_RELAXED);
	return NULL;
}

SCENARIO(cancelled_threads)
{
	target = used("f");
	for (int i = 0; i < 20; i++) {
		pthread_t thread;
		void *result;
		int started = 0;

		MUST(pthread_create(&thread, NULL, write_for_ever, &started) == 0);
		while (!__atomic_load_n(&started, __ATOMIC_RELAXED))
			usleep(50);
		pthread_cancel(thread);
		pthread_join(thread, &result);
		MUST(result == PTHREAD_CANCELED);
	}
	check_and_reset();
}

static void *write_once_cancelled(void *unused)
{
	pthread_cancel(pthread_self());
	WROTE(write(target, "never", 5));
	return unused;
}

SCENARIO(cancellation_point)
{
	pthread_t thread;

	target = used("f");
	MUST(pthread_create(&thread, NULL, write_once_cancelled, NULL) == 0);
	pthread_join(thread, NULL);
	SHOW(position(target));
	WROTE(write(target, "next", 4));
}
