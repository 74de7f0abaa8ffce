/* What an instrumented program may do. Its argument picks the ordeal. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CALLED __attribute__((noinline))

void f_unused(void);
void f_unused(void)
{
}

static CALLED void f_leaf(void)
{
	__asm__ volatile("");
}

static inline __attribute__((always_inline)) void f_inlined(void)
{
	f_leaf();
}

static CALLED void left_out(void)
{
	f_inlined();
}

static CALLED void f_write(const char *path)
{
	int fd = open(path, O_WRONLY | O_CREAT, 0666);

	if (write(fd, "x", 1) != 1 || close(fd) < 0)
		abort();
	left_out();
}

static int f_recurse(int depth) /* NOLINT(misc-no-recursion) */
{
	return depth > 1 ? f_recurse(depth - 1) + 1 : 1;
}

static jmp_buf landing;

static CALLED void f_jump(void)
{
	longjmp(landing, 1);
}

static CALLED void f_attempt(void)
{
	f_jump();
}

static CALLED void f_roomy(void)
{
	volatile char room[200];

	room[0] = 0;
	room[1] = room[0];
}

static CALLED void f_jumps(void)
{
	for (volatile int i = 0; i < 300; i++)
		if (!setjmp(landing))
			f_attempt();
	f_roomy();
	if (!setjmp(landing))
		f_attempt();
}

static void f_handler(int number)
{
	(void)number;
	f_leaf();
}

static CALLED void f_signalled(void)
{
	char room[1 << 16]; /* so the handler runs above the function that it interrupts */

	sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof(room)}, NULL);
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = f_handler, .sa_flags = SA_ONSTACK},
		  NULL);
	raise(SIGUSR1);
	sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
}

static void *f_thread(void *unused)
{
	f_leaf();
	return unused;
}

static CALLED void f_fork(void)
{
	pthread_t thread;

	if (fork() == 0) {
		f_leaf();
		_exit(0);
	}
	wait(NULL);
	pthread_create(&thread, NULL, f_thread, NULL);
	pthread_join(thread, NULL);
}

static void (*find_entry(void *plugin))(int)
{
	void (*entry)(int) = plugin ? (void (*)(int))dlsym(plugin, "entry") : NULL;

	if (!entry)
		abort();
	return entry;
}

static void run_plugins(char **paths)
{
	for (; *paths; paths++) {
		void *plugin = dlopen(*paths, RTLD_NOW);

		errno = EDOM;
		find_entry(plugin)(0);
		if (errno != EDOM || dlclose(plugin) != 0)
			abort();
	}
}

/* The plugin's first call comes from a signal, most likely inside the allocator. */
static void storm(const char *path)
{
	void (*entry)(int) = find_entry(dlopen(path, RTLD_NOW));

	signal(SIGALRM, entry);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
	for (int i = 0; i < 300000; i++) {
		void *volatile block = malloc(2000 + i % 999);

		free(block);
	}
	signal(SIGALRM, SIG_IGN);
	entry(0);
}

int main(int argc, char **argv)
{
	const char *ordeal = argc > 1 ? argv[1] : "";

	if (strcmp(ordeal, "write") == 0)
		f_write(argv[2]);
	if (strcmp(ordeal, "recurse") == 0)
		printf("%d\n", f_recurse((int)strtol(argv[2], NULL, 10)));
	if (strcmp(ordeal, "jump") == 0)
		f_jumps();
	if (strcmp(ordeal, "signal") == 0)
		f_signalled();
	if (strcmp(ordeal, "fork") == 0)
		f_fork();
	if (strcmp(ordeal, "plugins") == 0)
		run_plugins(argv + 2);
	if (strcmp(ordeal, "storm") == 0)
		storm(argv[2]);
	f_leaf();
	return 0;
}
