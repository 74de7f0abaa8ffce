/*
 * The daemon's end of its connections. One thread calls connections_poll(); any may send. Nothing
 * here waits for a client, so a slow or malformed one delays nobody.
 */
#pragma once

#include <poll.h>

#include "control/channel.h"

struct connections;

/* What a client is to the daemon. All but visitors get its messages and events. */
enum role {
	ROLE_VISITOR, /* is dropped if it sends no command for a few seconds */
	ROLE_WATCHER,
	ROLE_OWNER, /* the mount ends when the last of these has gone */
};

/* CLIENT is a number that is never reused. Both run in the thread that polls. */
struct connections_hooks {
	void (*command)(void *context, uint64_t client, const json_t *message);
	void (*owner_left)(void *context);
	void *context;
};

struct connections *connections_new(const struct connections_hooks *hooks);

/* These accept the mount's owner and root from now on. */
int connections_open(struct connections *connections, struct mount_identity identity);
int connections_open_socket(struct connections *connections, int fd); /* or passes an error on */
int connections_open_meeting(struct connections *connections, int fd);

/* Takes a connected socket. */
int connections_adopt(struct connections *connections, int fd, enum role role);
void connections_set_role(struct connections *connections, uint64_t client, enum role role);
unsigned connections_count(struct connections *connections, enum role role);
size_t connections_owner_pids(struct connections *connections, pid_t *pids, size_t most);

/* Serves clients until something has happened, to them or to one of the COUNT descriptors. */
void connections_poll(struct connections *connections, struct pollfd *others, size_t count,
		      int timeout_ms);

/* These take MESSAGE. */
void connections_send(struct connections *connections, uint64_t client, json_t *message);
void connections_broadcast(struct connections *connections, json_t *message);
void connections_relay(struct connections *connections,
		       json_t *message); /* of the owners, only the first */

/* A broadcast that connections_close() repeats to those who came for the mount too late to hear it.
 */
void connections_conclude(struct connections *connections, json_t *message);
void connections_close(struct connections *connections);

/* Hangs up on every client. */
void connections_drop_all(struct connections *connections);

/* The most bytes that wait to be sent to any one client. */
size_t connections_backlog(struct connections *connections);

json_t *event_error(const char *text);
