/*
 * A command's end of a connection to a daemon. Each message is a JSON object on one line: commands
 * have the key "command", and what the daemon sends has "event".
 *
 * A daemon listens on an abstract socket named after its mount's identity and a random token. So it
 * is found without touching the mount, and nobody can take its name beforehand. Commands repeat the
 * identity as "identity", and the daemon refuses one that is not its own.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/json.h"
#include "control/mounts.h"

struct channel {
	int fd;
	char *input;
	size_t used;
	size_t size;
	struct identity_text addressee; /* added to each message, unless empty */
};

#define OVERFLOW_UID 65534 /* how a user namespace shows a user that it does not map */

#define CHANNEL_NONE ((struct channel){.fd = -1})
#define AUTO_CHANNEL CLEANUP(channel_close)

/* -ECONNREFUSED if no daemon of the mount's owner listens, or -ESRCH if the mount has gone. */
int channel_connect(struct channel *channel, const struct mount_entry *entry, struct error *error);
void channel_close(struct channel *channel);
bool channel_is_offered(const struct mount_entry *entry);

/*
 * A retired mount has ended and takes no commands, but is served until it can be removed. It is
 * known by a socket, which the first of these returns and its daemon keeps open.
 */
int channel_retire(struct mount_identity identity);
bool channel_is_retired(const struct mount_entry *entry);
pid_t channel_find_daemon(const struct mount_entry *entry); /* 0 if there is none */

/* The process at the other end of a socket, or 0. */
pid_t channel_peer(int fd);

/* Whether a daemon listens to this peer: its owner, or root. */
bool channel_is_allowed(const struct ucred *peer);

/* Whether that can be told only of a peer that has not ended yet. */
bool channel_needs_living_peers(void);

/* Takes MESSAGE. */
int channel_send(struct channel *channel, json_t *message);

/* Reads what has arrived without waiting. -EPIPE at the end, -EMSGSIZE past LIMIT bytes held. */
int channel_fill(struct channel *channel, size_t limit);

/* Takes a whole message out of what was read: 1, or 0 if there is none, or -EBADMSG. */
int channel_next(struct channel *channel, json_t **message);

/* Both of the above, until a message comes or UNTIL_NS passes (-ETIMEDOUT). */
int channel_receive(struct channel *channel, int64_t until_ns, json_t **message);

bool message_is(const json_t *message, const char *event);

/* Paths travel as hex_json(), so that they arrive unchanged. */
char *message_unpack_bytes(const json_t *message, const char *key, char *buffer, size_t size);

/* The start of the socket name for a mount. */
void channel_prefix(char *prefix, size_t size, struct mount_identity identity);

/* Visits each name in the abstract namespace that starts with PREFIX, once. */
int channel_each_name(const char *prefix, void (*visit)(const char *name, void *context),
		      void *context);

/* Both return a socket in the abstract namespace. -EACCES if the listener is not OWNER's. */
int channel_listen(const char *name);
int channel_dial(const char *name, uid_t owner);
