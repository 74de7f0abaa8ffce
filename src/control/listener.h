/*
 * The daemon's end of its connections. One thread calls listener_poll(); any may send. Nothing here
 * waits for a client, so a slow or malformed one delays nobody.
 */
#pragma once

#include <poll.h>

#include "control/channel.h"

struct listener;

/* What a client is to the daemon. All but visitors get its messages and events. */
enum role {
	ROLE_VISITOR, /* is dropped if it sends no command for a few seconds */
	ROLE_WATCHER,
	ROLE_OWNER, /* the mount ends when the last of these has gone */
};

/* CLIENT is a number that is never reused. Both run in the thread that polls. */
struct listener_hooks {
	void (*command)(void *context, uint64_t client, const json_t *message);
	void (*owner_left)(void *context);
	void *context;
};

struct listener *listener_new(const struct listener_hooks *hooks);

/* These accept the mount's owner and root from now on, or nobody any more. */
int listener_open(struct listener *listener, struct mount_identity identity);
int listener_open_meeting(struct listener *listener, int fd);
void listener_shut(struct listener *listener);

/* Takes a connected socket. */
int listener_adopt(struct listener *listener, int fd, enum role role);
void listener_set_role(struct listener *listener, uint64_t client, enum role role);
unsigned listener_count(struct listener *listener, enum role role);
size_t listener_owner_pids(struct listener *listener, pid_t *pids, size_t most);

/* Serves clients until something has happened, to them or to one of the COUNT descriptors. */
void listener_poll(struct listener *listener, struct pollfd *others, size_t count, int timeout_ms);

/* These take MESSAGE. */
void listener_send(struct listener *listener, uint64_t client, json_t *message);
void listener_broadcast(struct listener *listener, json_t *message);
void listener_relay(struct listener *listener, json_t *message); /* of the owners, only the first */

/* A broadcast that listener_close() repeats to those who came for the mount too late to hear it. */
void listener_conclude(struct listener *listener, json_t *message);
void listener_close(struct listener *listener);

/* The most bytes that wait to be sent to any one client. */
size_t listener_backlog(struct listener *listener);

json_t *event_error(const char *text);
