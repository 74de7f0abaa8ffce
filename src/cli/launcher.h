/*
 * What `mount` and `run` share: following a daemon, relaying its messages and asking it to end. The
 * launcher never touches the store or waits for standard error, so it can always finish.
 */
#pragma once

#include "base/clock.h"
#include "base/exit.h"
#include "base/log.h"
#include "cli/signals.h"
#include "control/channel.h"

/* The table in launcher.c has the transitions. */
enum launcher_state {
	LAUNCHER_WAITING,    /* for a daemon's answer */
	LAUNCHER_DROPPED,    /* it closed the connection without one */
	LAUNCHER_OCCUPIED,   /* there is a mount already, which may be joined */
	LAUNCHER_REDIRECTED, /* the host's namespace will not do */
	LAUNCHER_REFUSED,    /* and the user has been told why */
	LAUNCHER_MOUNTED,    /* only those below follow this one */
	LAUNCHER_LEFT,       /* the mount goes on for other runs */
	LAUNCHER_DONE,
	LAUNCHER_DAEMON_DIED,
};

struct launcher {
	enum launcher_state state;
	struct channel channel;
	struct log *log;
	int stderr_writer; /* negative if the log writes to standard error itself */
	struct signals signals;
	bool command_is_unseen; /* by the shortcut, which goes on for want of a mount */
	char preface[1024];     /* of our own, which the log starts with */

	bool fails_open;
	struct error failure; /* is then kept for launcher_become() to tell */

	/* What the daemon has said. */
	pid_t daemon;
	char step[512];
	char held[16384];     /* its messages, until there is a log */
	char mount[PATH_MAX]; /* the first */
	json_t *welcome;      /* the event "ready" */
	json_t *event;        /* the one that led to the state */
	bool aborting;        /* these two outlast a change of state */
	bool prints_summary;
};

/* Call launcher_close() whatever the result. */
bool launcher_open(struct launcher *launcher, bool fails_open);

/* Says why flowfs cannot start. */
void launcher_explain(struct launcher *launcher, const char *format, ...) PRINTF_LIKE(2, 3);

/*
 * Tells the failure in one line, and replaces this process with the command, as if flowfs had never
 * been in front of it. It returns only if a signal has asked the run to end.
 */
void launcher_become(struct launcher *launcher, char **argv, char **environment);

/* Replaces this process, or exits as a shell would. */
_Noreturn void launcher_exec(char **argv);

/* Made on first use: it has a thread, and the daemon must be forked before there is one. */
struct log *launcher_log(struct launcher *launcher);

/* Drops the connection, to wait for the answer of another daemon. */
void launcher_reset(struct launcher *launcher);

/* Takes an error, and shows it unless there is another way to try. */
void launcher_refuse(struct launcher *launcher, const char *text);
void launcher_close(struct launcher *launcher);

/* Waits for one batch of news from the daemon or a signal, until UNTIL_NS at most. */
void launcher_wait(struct launcher *launcher, int64_t until_ns);
void launcher_await_hangup(struct launcher *launcher);

/*
 * Asks the daemon to end, and waits until it has. Returns false if it died instead. STATUS is the
 * command's, or STATUS_UNKNOWN.
 */
bool launcher_finish(struct launcher *launcher, int status);

json_int_t launcher_total(const struct launcher *launcher, const char *key);

/* Says so if writeback has lost data, and returns whether it has. */
bool launcher_tell_lost_writes(struct launcher *launcher);
