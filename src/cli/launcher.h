/*
 * What `mount` and `run` share: starting a daemon, relaying its messages and asking it to end. The
 * launcher never touches the store or waits for standard error, so it can always finish.
 */
#pragma once

#include "base/log.h"
#include "cli/signals.h"
#include "daemon/daemon.h"

struct launcher {
	struct channel channel;
	struct log *log;
	int stderr_writer; /* negative if the log writes to standard error itself */
	struct signals signals;

	int meeting_fd; /* held while the mount is being made, so that neighbours go on waiting */
	int64_t suspended_ns;
	bool started_daemon;
	bool may_join;

	/* What the daemon has said. */
	pid_t daemon;
	char step[512];
	char mount[PATH_MAX];                 /* the first */
	json_t *welcome;                      /* the event "ready" */
	char elsewhere[sizeof(struct error)]; /* why the host's namespace will not do, or "" */
	bool ready;
	bool refused;
	bool aborting;
	bool occupied; /* by a mount that we may join */
	bool speaker;
	bool left; /* the mount goes on without us */
	bool gone; /* the connection has closed */
	json_t *done;
};

/* Returns once the mount answers, or false after saying why not. Call launcher_close() anyway. */
bool launcher_start(struct launcher *launcher, const struct daemon_plan *plan);
void launcher_close(struct launcher *launcher);

/* Waits for one batch of news from the daemon or a signal, until UNTIL_NS at most. */
void launcher_wait(struct launcher *launcher, int64_t until_ns);

/* Asks the daemon to end, and waits until it has. Returns false if it died instead. */
bool launcher_finish(struct launcher *launcher);

json_int_t launcher_total(const struct launcher *launcher, const char *key);
