/*
 * Makes spans as its arguments say. Each is a step, "VERB" or "VERB:A:B", and "{" starts a block
 * for the step before it. It fails if a call of the library changes errno or leaves a descriptor.
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "flowfs/span.h"
#include "library/protocol.h"
#include "library/spans/stack.h"

#define IS(word) (strcmp(verb, word) == 0)

static sigjmp_buf landing;
static volatile sig_atomic_t alarms;
static volatile sig_atomic_t jumping;

static void *run(void *steps);

static long long number(const char *text)
{
	return text ? strtoll(text, NULL, 10) : 0;
}

static double seconds_in(const char *text)
{
	return text ? strtod(text, NULL) : 0;
}

static char **skip_block(char **step)
{
	for (int depth = 0; *step; step++)
		if ((depth += (**step == '{') - (**step == '}')) == 0)
			return step + 1;
	return step;
}

static void spin(double seconds)
{
	struct timespec now;
	double until = 0;

	do {
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
		if (until == 0)
			until = now.tv_sec + now.tv_nsec / 1e9 + seconds;
	} while (now.tv_sec + now.tv_nsec / 1e9 < until);
}

static void on_alarm(int unused)
{
	(void)unused;
	alarms++;
	if (jumping)
		siglongjmp(landing, 1);
	FLOWFS_SPAN("cpu", "handler");
}

/* Prints how many spans it and the handler have made. */
static void storm(int jumps)
{
	static long made;
	struct itimerval often = {{0, 50}, {0, 50}};

	jumping = jumps;
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
	if (!sigsetjmp(landing, 1))
		setitimer(ITIMER_REAL, &often, NULL);
	for (; alarms < 200 && made < 20000; made++) {
		FLOWFS_SPAN("cpu", "tick");
		flowfs_int("n", 1);
	}
	signal(SIGALRM, SIG_IGN);
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
	printf("%ld\n", made + alarms);
}

/* Fills the memory that this thread shares with the daemon with noise. */
static void scribble(unsigned seed)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];

	while (fgets(line, sizeof(line), maps) && !strstr(line, "flowfs-spans"))
		continue;

	struct span_memory *memory = (void *)strtoul(line, NULL, 16);
	for (char *at = (char *)&memory->head; at < (char *)(memory + 1); at++)
		*at = (char)rand_r(&seed);
	memory->has_deadlines = 1;
	memory->head = 4096;
	usleep(50000);
	_exit(0);
}

static void send_functions(const char *object, int count)
{
	char **names = calloc(count + 1, sizeof(*names));

	for (int i = 0; i < count; i++)
		if (asprintf(&names[i], "function_%d", i) < 0)
			abort();
	span_send_functions(object, (const char *const *)names, count);
}

static int call_library(const char *verb, const char *a, const char *b)
{
	int free_fd = dup(2);

	close(free_fd);
	errno = EXDEV;
	if (IS("begin"))
		flowfs_begin(b ? b : a ? "io" : NULL, a);
	else if (IS("end"))
		flowfs_end();
	else if (IS("int"))
		flowfs_int(a, number(b));
	else if (IS("text"))
		flowfs_text(a, b);
	else if (IS("deadline"))
		flowfs_deadline(seconds_in(a));
	else if (IS("from"))
		flowfs_link_begin(a, number(b));
	else if (IS("via"))
		flowfs_link_step(a, number(b));
	else if (IS("to"))
		flowfs_link_end(a, number(b));
	else
		return 0;
	if (errno != EXDEV || (free_fd >= 0 && fcntl(free_fd, F_GETFD) >= 0))
		abort();
	return 1;
}

static void write_file(const char *path)
{
	int fd = open(path, O_WRONLY | O_CREAT, 0644);

	if (write(fd, "data", 4) != 4)
		printf("error %d\n", errno);
	close(fd);
}

static void act(const char *verb, const char *a, const char *b, char **rest)
{
	char byte;

	if (IS("write"))
		write_file(a);
	else if (IS("spin"))
		spin(seconds_in(a));
	else if (IS("sleep"))
		usleep((useconds_t)(seconds_in(a) * 1e6));
	else if (IS("pause") && printf("paused %d\n", getpid()) && read(0, &byte, 1) < 0)
		abort();
	else if (IS("storm"))
		storm(a != NULL);
	else if (IS("scribble"))
		scribble((unsigned)number(a));
	else if (IS("functions"))
		send_functions(a, (int)number(b));
	else if (IS("closeall"))
		for (int fd = 3; fd < 1024; fd++)
			close(fd);
	else if (IS("jump"))
		siglongjmp(landing, 1);
	else if (IS("stop") && printf("%d\n", getpid()))
		raise(SIGSTOP);
	else if (IS("kill"))
		raise(SIGKILL);
	else if (IS("exit"))
		exit(0);
	else if (IS("exec") && rest[0])
		execvp(rest[0], rest);
}

static void run_block(const char *verb, const char *a, char **block)
{
	pthread_t thread;
	int status;

	if (IS("scope")) {
		FLOWFS_SPAN("cpu", a);
		run(block);
	} else if (IS("try") && !sigsetjmp(landing, 0)) {
		run(block);
	} else if (IS("times")) {
		for (int i = (int)number(a); i > 0; i--)
			run(block);
	} else if (IS("thread")) {
		pthread_create(&thread, NULL, run, block);
		pthread_join(thread, NULL);
	} else if (IS("fork") || IS("clone")) {
		if ((IS("fork") ? fork() : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) == 0) {
			run(block);
			_exit(0);
		}
		if (wait(&status) < 0 || (status != 0 && status != SIGKILL))
			abort();
	}
}

static void *run(void *steps)
{
	for (char **step = steps; *step && **step != '}';) {
		char *rest = strdup(*step++);
		char *verb = strsep(&rest, ":");
		char *a = strsep(&rest, ":");

		if (*step && **step == '{') {
			run_block(verb, a, step + 1);
			step = skip_block(step);
		} else if (!call_library(verb, a, rest)) {
			act(verb, a, rest, step);
		}
		free(verb);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	(void)argc;
	setlinebuf(stdout);
	run(argv + 1);
	return 0;
}
