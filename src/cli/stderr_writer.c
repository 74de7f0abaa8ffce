#include "cli/stderr_writer.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/proc.h"

#define PIECE_SIZE (32 * KIB) /* more than the log writes at once */

/* It inherits the launcher's blocked signals, and so outlasts a Ctrl-C. */
static _Noreturn void deliver(int socket)
{
	int out = STDERR_FILENO;
	char piece[PIECE_SIZE];

	dup2(socket, STDIN_FILENO);
	close(STDOUT_FILENO);
	closefrom(STDERR_FILENO + 1);
	for (ssize_t length; (length = read(STDIN_FILENO, piece, sizeof(piece))) > 0;)
		log_sink_fd(&out, piece, (size_t)length);
	_exit(EXIT_SUCCESS);
}

int stderr_writer_start(void)
{
	int pair[2];

	if (!proc_fd_is_file(STDERR_FILENO))
		return -ENOTSUP;
	/* Packets keep lines whole among the command's own output. */
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return -errno;

	AUTO_CLOSE int ours = pair[0];
	AUTO_CLOSE int theirs = pair[1];
	pid_t child = fork();
	if (child < 0)
		return -errno;

	/* Twice, so that it is not ended with the command's descendants. */
	if (child == 0) {
		pid_t stderr_writer = fork();
		if (stderr_writer == 0)
			deliver(theirs);
		_exit(stderr_writer < 0);
	}
	int status = 1;
	waitpid(child, &status, 0);
	return status == 0 ? take_fd(&ours) : -EAGAIN;
}

/* The descriptor stays open, since a log that is stuck may still be writing to it. */
void stderr_writer_finish(int fd, int64_t patience_ns)
{
	struct timespec patience = clock_timespec(patience_ns);

	if (fd >= 0 && shutdown(fd, SHUT_WR) == 0)
		ppoll(&(struct pollfd){fd, POLLIN, 0}, 1, &patience, NULL);
}

void stderr_writer_inherit_files(void)
{
	pid_t launcher = getpid();
	sigset_t all;

	/* Our working directory may be in a mount, which is free to end once we have. */
	if (chdir("/") < 0 || proc_fork_sharing_files() != 0)
		return;

	sigfillset(&all);
	prctl(PR_SET_PDEATHSIG, SIGUSR2);
	while (getppid() == launcher)
		sigwaitinfo(&all, NULL);

	/* Nobody's pipe must wait for those files. */
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (!proc_fd_is_file(fd))
			close(fd);
	closefrom(STDERR_FILENO + 1);
	_exit(EXIT_SUCCESS);
}
