/* Prints the nanoseconds for one span, or for one instrumented call, in each of many bursts. */
#include <flowfs/span.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PLAIN __attribute__((noinline, no_instrument_function))
#define BURST 1000 /* so few that the daemon keeps up: a span that is dropped may cost less */
#define BURSTS 200

PLAIN static void nothing(void)
{
	__asm__ volatile("");
}

PLAIN static void span(void)
{
	FLOWFS_SPAN("cpu", "measured");
}

__attribute__((noinline)) static void instrumented(void)
{
	__asm__ volatile("");
}

PLAIN static double now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

PLAIN static double burst_ns(void (*function)(void))
{
	double start_ns = now_ns();

	for (int i = 0; i < BURST; i++)
		function();
	return (now_ns() - start_ns) / BURST;
}

PLAIN int main(int argc, char **argv)
{
	void (*function)(void) = argc > 1 && strcmp(argv[1], "span") == 0 ? span : instrumented;

	for (int i = 0; i < BURSTS; i++) {
		printf("%f\n", burst_ns(function) - burst_ns(nothing));
		usleep(5000);
	}
	return 0;
}
