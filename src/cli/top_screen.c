#include "cli/top_screen.h"

#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/words.h"
#include "cli/top_frame.h"

/* The alternate screen, the cursor, and wrapping at the margin. */
#define TAKE_OVER "\033[?1049h\033[?25l\033[?7l"
#define HAND_BACK "\033[?7h\033[?25h\033[?1049l"
#define PLAIN_ROWS 50
#define USUAL_ROWS 24

static sigset_t handled_signals(void)
{
	static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT, SIGWINCH};
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < COUNT_OF(numbers); i++)
		sigaddset(&set, numbers[i]);
	return set;
}

/* In the background the modes are the shell's, and changing them would stop this process. */
static void take_over(struct screen *screen)
{
	if (!screen->keyboard)
		screen->keyboard = tcgetpgrp(STDIN_FILENO) == getpgrp() &&
				   tcgetattr(STDIN_FILENO, &screen->saved) == 0;
	if (screen->keyboard) {
		struct termios modes = screen->saved;

		modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
		modes.c_cc[VMIN] = 1;
		modes.c_cc[VTIME] = 0;
		tcsetattr(STDIN_FILENO, TCSANOW, &modes);
	}
	fputs(TAKE_OVER, stdout);
	fflush(stdout);
}

static void hand_back(struct screen *screen)
{
	if (screen->keyboard)
		tcsetattr(STDIN_FILENO, TCSANOW, &screen->saved);
	screen->keyboard = false;
	fputs(HAND_BACK, stdout);
	fflush(stdout);
}

/* Lets a blocked signal have its usual effect. */
static void suffer(int number)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, number);
	raise(number);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	sigprocmask(SIG_BLOCK, &set, NULL);
}

void screen_open(struct screen *screen)
{
	const char *term = getenv("TERM");
	sigset_t signals = handled_signals();

	*screen = (struct screen){.signal_fd = -1};
	if (isatty(STDOUT_FILENO) && term && strcmp(term, "dumb") != 0)
		screen->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	screen->terminal = screen->signal_fd >= 0;
	if (!screen->terminal)
		return;
	sigprocmask(SIG_BLOCK, &signals, NULL);
	take_over(screen);
}

static bool has_hung_up(void)
{
	struct pollfd terminal = {STDOUT_FILENO, 0, 0};

	return poll(&terminal, 1, 0) == 1 && (terminal.revents & POLLHUP);
}

void screen_close(struct screen *screen)
{
	if (!screen->terminal)
		return;
	hand_back(screen);
	close(screen->signal_fd);

	/* The terminal fails before its SIGHUP is sent. End alike whichever is seen first. */
	if (!screen->fatal_signal && has_hung_up())
		screen->fatal_signal = SIGHUP;
	if (screen->fatal_signal)
		suffer(screen->fatal_signal);
}

/* The bytes of the first COUNT characters. The terminal cuts what wide ones add. */
static int prefix_length(const char *line, size_t count)
{
	int length = 0;

	for (; line[length]; length++)
		if ((line[length] & 0xc0) != 0x80 && count-- == 0)
			break;
	return length;
}

static void paint(const json_t *status)
{
	struct winsize terminal;
	AUTO_FREE char *text = NULL;
	size_t size;
	FILE *frame = open_memstream(&text, &size);

	if (!frame)
		return;
	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal) < 0 || !terminal.ws_row || !terminal.ws_col)
		terminal = (struct winsize){.ws_row = USUAL_ROWS, .ws_col = WIDTH};
	top_frame_print(frame, status, terminal.ws_row, terminal.ws_col);
	fclose(frame);

	char *rest = text;
	for (int row = 1; row <= terminal.ws_row; row++) {
		const char *line = rest ? strsep(&rest, "\n") : "";

		printf("\033[%d;1H\033[K%.*s", row, prefix_length(line, terminal.ws_col), line);
	}
}

bool screen_draw(const struct screen *screen, const json_t *status)
{
	if (screen->terminal) {
		paint(status);
	} else {
		top_frame_print(stdout, status, PLAIN_ROWS, WIDTH);
		putchar('\n');
	}
	return fflush(stdout) == 0;
}

static enum screen_event take_signal(struct screen *screen)
{
	struct signalfd_siginfo info;

	if (read(screen->signal_fd, &info, sizeof(info)) < 0 || info.ssi_signo == SIGWINCH)
		return SCREEN_REDRAW;
	if (info.ssi_signo != SIGTSTP && info.ssi_signo != SIGCONT) {
		screen->fatal_signal = (int)info.ssi_signo;
		return SCREEN_QUIT;
	}
	if (info.ssi_signo == SIGTSTP) {
		hand_back(screen);
		suffer(SIGTSTP);
	}
	take_over(screen);
	return SCREEN_REDRAW;
}

enum screen_event screen_wait(struct screen *screen, int64_t until_ns)
{
	for (int64_t left_ns; (left_ns = until_ns - clock_now_ns()) > 0;) {
		struct timespec left = clock_timespec(left_ns);
		struct pollfd fds[] = {
			{STDOUT_FILENO, 0, 0}, /* reports that its reader has gone */
			{screen->signal_fd, POLLIN, 0},
			{screen->keyboard ? STDIN_FILENO : -1, POLLIN, 0},
		};
		char key;

		ppoll(fds, COUNT_OF(fds), &left, NULL);
		if (fds[1].revents)
			return take_signal(screen);
		if (fds[0].revents ||
		    (fds[2].revents && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q')))
			return SCREEN_QUIT;
	}
	return SCREEN_DUE;
}
