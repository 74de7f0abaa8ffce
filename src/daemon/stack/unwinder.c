#include "daemon/stack/unwinder.h"

#include <dirent.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/proc.h"
#include "daemon/stack/frames.h"

#define IDLE_LIFE_NS (10 * NS_PER_S)
#define LONGEST_LIFE_NS (60 * NS_PER_S) /* a file may be rewritten in place */
#define LONGEST_ORDER_S 20
#define KEEPER_TICK_NS (5 * NS_PER_MS)
#define FULL_TICK_NS (200 * NS_PER_MS)
#define SHORTEST_PATIENCE_NS (20 * NS_PER_MS)
#define MOST_COMPUTING 2
#define EXIT_CRASHED 70

struct job {
	struct objects objects;
	struct capture capture;
	struct walk walk;
	struct posting posting;
};

static struct job current;

static void die_with(pid_t parent)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_SUCCESS);
}

static void post_note(struct job *job, const char *note)
{
	snprintf(job->posting.taken.stack.note, STACK_NOTE_MAX, "%s", note);
	board_post(job->objects.board, &job->posting);
}

/* What is to be used if the file that is read next takes too long. */
static void post_so_far(void *context, const char *name)
{
	struct job *job = context;
	char note[STACK_NOTE_MAX];

	frames_describe(&job->walk, &job->posting.taken.stack);
	snprintf(note, sizeof(note), "%.64s could not be read in time", name);
	post_note(job, note);
}

static void describe(struct job *job)
{
	job->objects.before_reading = post_so_far;
	job->objects.context = job;
	unwind(&job->walk, &job->objects, &job->capture);
	frames_load_sources(&job->walk);
	frames_describe(&job->walk, &job->posting.taken.stack);
	job->posting.is_final = true;
	post_note(job, job->walk.note);
}

/* Root neither opens nor parses what another user has chosen. */
static void describe_as_owner(struct job *job)
{
	const struct capture *capture = &job->capture;
	pid_t parent = getpid();
	pid_t child = fork();

	if (child == 0) {
		if (setgroups(capture->group_count, capture->groups) < 0 ||
		    setresgid(capture->gid, capture->gid, capture->gid) < 0 ||
		    setresuid(capture->uid, capture->uid, capture->uid) < 0)
			_exit(EXIT_FAILURE);
		die_with(parent);
		describe(job);
		_exit(EXIT_SUCCESS);
	}
	if (child > 0)
		waitpid(child, NULL, 0);
}

static void carry_out(struct job *job, uint32_t ticket, pid_t tid)
{
	struct capture *capture = &job->capture;
	struct taken_stack *taken = &job->posting.taken;
	const char *hung = "the process's memory could not be read in time";

	job->posting = (struct posting){ticket, .taken = {.stack.own = -1, .call = -1}};
	post_note(job, hung);
	if (!capture_identify(capture, tid)) {
		post_note(job, "the thread has ended");
		return;
	}

	struct matter process = {.device = UINT64_C(1) << 63 | (uint64_t)capture->pid};
	if (board_is_hung(job->objects.board, job->objects.desk, process.device))
		return;
	board_turn_to(job->objects.desk, process);

	const char *obstacle = capture_thread(capture);
	taken->call = capture->call;
	taken->argument = capture->argument;
	taken->was_running = capture->was_running;
	post_note(job, obstacle ?: "the program's files could not be read in time");
	if (!obstacle && geteuid() == 0 && capture->uid != 0)
		describe_as_owner(job);
	else if (!obstacle)
		describe(job);
	capture_release(capture);
}

/* With no core dump, and no line in the kernel's log. */
static void end_quietly(int signal)
{
	static const char note[] = "a file of the program's is damaged";

	(void)signal;
	memcpy(current.posting.taken.stack.note, note, sizeof(note));
	board_post(current.objects.board, &current.posting);
	_exit(EXIT_CRASHED);
}

static void catch_crashes(void)
{
	static const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
	static char room[64 * KIB];
	struct sigaction action = {.sa_handler = end_quietly, .sa_flags = SA_ONSTACK};
	sigset_t set;

	sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof(room)}, NULL);
	sigemptyset(&set);
	for (size_t i = 0; i < COUNT_OF(crashes); i++) {
		sigaction(crashes[i], &action, NULL);
		sigaddset(&set, crashes[i]);
	}
	signal(SIGALRM, SIG_DFL);
	sigaddset(&set, SIGALRM);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
}

static _Noreturn void work(struct board *board, struct desk *desk)
{
	int64_t began_ns = clock_now_ns();
	uint32_t ticket;
	pid_t tid;

	prctl(PR_SET_NAME, "flowfs-unwinder");
	catch_crashes();
	objects_init(&current.objects, board, desk);
	for (int64_t active_ns = began_ns;;) {
		uint32_t placed = board->placed;

		while (board_take(board, &ticket, &tid)) {
			alarm(LONGEST_ORDER_S);
			carry_out(&current, ticket, tid);
			alarm(0);
			desk->since_ns = 0;
			active_ns = clock_now_ns();
		}

		int64_t left_ns =
			MIN(active_ns + IDLE_LIFE_NS, began_ns + LONGEST_LIFE_NS) - clock_now_ns();
		if (left_ns <= 0)
			_exit(EXIT_SUCCESS);
		board_await(board, placed, left_ns);
	}
}

/* Returns how many are left. */
static unsigned reap(struct board *board)
{
	unsigned count = 0;
	int status;

	for (struct desk *desk = board->desks; desk < board->desks + BOARD_DESKS; desk++) {
		if (desk->pid && waitpid(desk->pid, &status, WNOHANG) == desk->pid) {
			if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_CRASHED)
				board->fatal[board->fatal_count++ % BOARD_FATAL] = desk->matter;
			desk->since_ns = 0;
			desk->pid = 0;
		}
		count += desk->pid != 0;
	}
	return count;
}

/* A store that is only slow is worth waiting for, as long as that leaves time to do without it. */
static struct desk *desk_to_fill(struct board *board)
{
	int64_t lead_ns = board->orders[(board->taken + 1) % BOARD_SLOTS].lead_ns;
	int64_t patience_ns = MAX(lead_ns / 3, SHORTEST_PATIENCE_NS);
	struct desk *free_desk = NULL;
	unsigned computing = 0;

	for (struct desk *desk = board->desks; desk < board->desks + BOARD_DESKS; desk++) {
		int64_t since_ns = desk->since_ns;

		if (!desk->pid)
			free_desk = desk;
		else if (!since_ns || clock_now_ns() - since_ns < patience_ns)
			return NULL;
		else
			computing += proc_is_runnable(desk->pid);
	}
	return computing < MOST_COMPUTING ? free_desk : NULL;
}

static _Noreturn void keep(struct board *board)
{
	pid_t keeper = getpid();

	for (;;) {
		uint32_t placed = board->placed;
		unsigned count = reap(board);

		if (placed == board->taken) {
			board_await(board, placed, count ? IDLE_LIFE_NS : 0);
			continue;
		}

		struct desk *desk = desk_to_fill(board);
		pid_t child = desk ? fork() : -1;
		if (child == 0) {
			die_with(keeper);
			work(board, desk);
		}
		if (child > 0)
			desk->pid = child;
		clock_sleep_ns(count < BOARD_DESKS ? KEEPER_TICK_NS : FULL_TICK_NS);
	}
}

/* Whoever holds the daemon's end of a connection keeps the other end waiting. */
static void keep_only_sources(const struct board *board)
{
	DIR *fds = opendir("/proc/self/fd");

	if (!fds)
		_exit(EXIT_FAILURE);
	for (struct dirent *entry; (entry = readdir(fds));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);
		bool is_kept = fd <= STDERR_FILENO || fd == dirfd(fds);

		for (unsigned i = 0; i < board->mount_count; i++)
			is_kept |= fd == board->mounts[i].source_fd;
		if (!is_kept)
			close(fd);
	}
	closedir(fds);
}

pid_t unwinder_start(struct board *board)
{
	pid_t parent = getpid();
	pid_t child = fork();

	if (child != 0)
		return MAX(child, 0);
	die_with(parent);
	prctl(PR_SET_NAME, "flowfs-stacks");
	keep_only_sources(board);
	if (chdir("/") < 0)
		_exit(EXIT_FAILURE);
	keep(board);
}
