#include "cli/signals.h"

#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/proc.h"
#include "control/meeting.h"
#include "daemon/life/daemon.h"

#define SENDER_LAG_NS (50 * NS_PER_MS) /* between the processes that it signals one by one */
#define MEMORY_NS NS_PER_S
#define WITNESS_PATIENCE_MS 1000

int signals_catch(struct signals *signals)
{
	struct sigaction hangup;
	sigset_t all;

	/* nohup means it. A shell ignores SIGINT for "&" only as a habit. */
	sigaction(SIGHUP, NULL, &hangup);
	*signals =
		(struct signals){.witness_fd = -1, .hangup_ignored = hangup.sa_handler == SIG_IGN};
	sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &signals->original_sigchld);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &signals->original_mask);
	signals->fd = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
	return signals->fd < 0 ? -errno : 0;
}

void signals_restore(const struct signals *signals)
{
	sigaction(SIGCHLD, &signals->original_sigchld, NULL);
	sigprocmask(SIG_SETMASK, &signals->original_mask, NULL);
}

void signals_close(struct signals *signals)
{
	cleanup_close(&signals->fd);
}

/* A signal that pkill aims at flowfs must not reach the witness, or nobody would pass it on. */
static void disguise(void)
{
	AUTO_FREE char *line = NULL;
	ssize_t length = proc_read(getpid(), "cmdline", &line);

	prctl(PR_SET_NAME, "signal-witness");
	if (length > 0 && strcmp(line, program_invocation_name) == 0)
		memset(program_invocation_name, 0, length);
}

/* Answers each signal's number with whether it has come lately. */
static _Noreturn void bear_witness(int socket)
{
	int64_t came_ns[_NSIG] = {0};
	struct signalfd_siginfo info;
	unsigned char asked;
	sigset_t all;

	disguise();
	dup2(socket, STDIN_FILENO);
	closefrom(STDIN_FILENO + 1);
	sigfillset(&all);
	struct pollfd fds[] = {{STDIN_FILENO, POLLIN, 0},
			       {signalfd(-1, &all, SFD_NONBLOCK), POLLIN, 0}};
	for (;;) {
		poll(fds, COUNT_OF(fds), -1);
		while (read(fds[1].fd, &info, sizeof(info)) > 0)
			came_ns[info.ssi_signo] = clock_now_ns();
		if (!fds[0].revents)
			continue;
		if (read(STDIN_FILENO, &asked, 1) <= 0)
			_exit(EXIT_SUCCESS);

		bool came = came_ns[asked] && clock_now_ns() - came_ns[asked] < MEMORY_NS;
		came_ns[asked] = 0;
		send(STDIN_FILENO, &came, 1, MSG_NOSIGNAL);
	}
}

/* Without a witness, every signal is passed on. */
void signals_start_witness(struct signals *signals)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return;
	signals->witness = fork();
	if (signals->witness == 0)
		bear_witness(pair[1]);
	close(pair[1]);
	signals->witness_fd = pair[0];
}

static bool was_witnessed(const struct signals *signals, unsigned char number)
{
	bool came = false;

	/* An answer that came too late belongs to an earlier question. */
	while (recv(signals->witness_fd, &came, 1, MSG_DONTWAIT) > 0)
		;
	return send(signals->witness_fd, &number, 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1 &&
	       poll(&(struct pollfd){signals->witness_fd, POLLIN, 0}, 1, WITNESS_PATIENCE_MS) > 0 &&
	       read(signals->witness_fd, &came, 1) == 1 && came;
}

/* A command that has left our process group may have missed what the witness got. */
static bool reached_command(const struct signals *signals, const struct signalfd_siginfo *info)
{
	bool came = was_witnessed(signals, info->ssi_signo);

	if (!came && info->ssi_code != SI_KERNEL) {
		clock_sleep_ns(SENDER_LAG_NS);
		came = was_witnessed(signals, info->ssi_signo);
	}
	return came && getpgid(signals->command) == getpgrp();
}

static bool command_handles(const struct signals *signals, int number)
{
	AUTO_FREE char *status = NULL;

	return proc_read(signals->command, "status", &status) > 0 &&
	       (proc_field_bits(status, "SigCgt") | proc_field_bits(status, "SigBlk")) &
		       SIGNAL_BIT(number);
}

static void pass_on(struct signals *signals, const struct signalfd_siginfo *info)
{
	int number = (int)info->ssi_signo;

	if (!signals->command) {
		if (number != SIGUSR1)
			sigaddset(&signals->postponed, number);
		return;
	}

	/* SIGUSR1 asks for our status, and must not end a command that knows nothing of it. */
	if (reached_command(signals, info) ||
	    (number == SIGUSR1 && !command_handles(signals, number)))
		return;
	if (info->ssi_code == SI_QUEUE)
		sigqueue(signals->command, number,
			 (union sigval){.sival_ptr = (void *)info->ssi_ptr});
	else
		kill(signals->command, number);
}

static bool is_ending(const struct signals *signals, int number)
{
	return number == SIGINT || number == SIGTERM || number == SIGQUIT ||
	       (number == SIGHUP && !signals->hangup_ignored);
}

/*
 * Who repeats a signal wants the command killed. But a scheduler warns more than once and in more
 * than one way, and has a SIGKILL of its own to follow.
 */
static void count_ending(struct signals *signals, int number)
{
	if (signals->command && signals->endings > 0 &&
	    (number != signals->last_ending || *meeting_job()))
		return;
	signals->endings++;
	signals->last_ending = number;
}

int signals_take(struct signals *signals)
{
	struct signalfd_siginfo info;
	int64_t now_ns = clock_now_ns();

	if (read(signals->fd, &info, sizeof(info)) != sizeof(info))
		return 0;

	/* Our own children and pipes are none of the command's business. */
	int number = (int)info.ssi_signo;
	if ((number == SIGCHLD && info.ssi_code > 0) ||
	    (info.ssi_code == SI_USER && (pid_t)info.ssi_pid == getpid()))
		return 0;

	if (is_ending(signals, number)) {
		if (number == signals->last_ending &&
		    now_ns - signals->ending_ns < REPEATED_SIGNAL_NS)
			return 0;
		signals->ending_ns = now_ns;
		count_ending(signals, number);
	}

	bool stops = number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
	if (stops || number == SIGCONT)
		signals->stop_asked = stops;
	if (stops && !signals->command)
		raise(SIGSTOP);
	else
		pass_on(signals, &info);
	return number;
}

void signals_follow(struct signals *signals, pid_t command)
{
	signals->command = command;
	for (int number = 1; number < _NSIG; number++)
		if (sigismember(&signals->postponed, number) > 0)
			kill(command, number);
}

void signals_hand_over(struct signals *signals)
{
	struct pollfd pending = {signals->fd, POLLIN, 0};

	/* The command must not find a child of ours, or the signal that one has sent. */
	if (signals->witness > 0 && waitpid(signals->witness, NULL, WNOHANG) == 0) {
		kill(signals->witness, SIGKILL);
		waitpid(signals->witness, NULL, 0);
	}
	while (poll(&pending, 1, 0) > 0)
		signals_take(signals);
	signals_follow(signals, getpid());
	signals_restore(signals);
}

void signals_unfollow(struct signals *signals)
{
	signals->command = 0;
	cleanup_close(&signals->witness_fd);
	signals->witness_fd = -1;
}
