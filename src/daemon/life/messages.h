/* What the daemon says unasked: its log, and the events that daemon.h lists. */
#pragma once

#include "daemon/life/state.h"

/* The sink of the daemon's log. */
void daemon_write_log(void *context, const char *lines, size_t length);

/* A message that whoever waits on the daemon sees, even if the log goes to a file. */
void daemon_tell(struct daemon *daemon, const char *format, ...) PRINTF_LIKE(2, 3);

/* For what has been logged already: shows it to the clients if the log is a file. */
void daemon_echo(struct daemon *daemon, const char *text);

void daemon_announce(struct daemon *daemon, const char *doing, const char *path);
json_t *daemon_ready_event(const struct daemon *daemon);

/* Tells CLIENT, or with 0 the launcher, to use a private namespace. */
void daemon_send_elsewhere(struct daemon *daemon, uint64_t client, const char *reason);
