/*
 * Giving the directories back, and serving whoever still uses them.
 *
 * A mount that is taken out of the tree lives on for its open files and working directories, and
 * the kernel ends the connection with the last of them. One that cannot be taken out yet would be a
 * dead mount without its daemon. In both cases the daemon lingers: it has no trace and no clients
 * any more, but keeps the deadlines.
 */
#pragma once

#include "daemon/life/state.h"

/* Whether the users are to be spared, if there are any. */
bool linger_is_wanted(struct daemon *daemon);

/* Takes the mounts out of the tree, or says why not. If SPARING, those that are needed stay. */
void linger_give_back(struct daemon *daemon, bool sparing);

bool linger_is_attached(struct daemon *daemon);

/* Goes on removing what is left, until UNTIL_NS at most. Returns whether there are still users. */
bool linger_until(struct daemon *daemon, int64_t until_ns);

void linger_announce(struct daemon *daemon);

/* Lets the clients go, and returns when the last user has let go, or is not to be spared. */
void linger(struct daemon *daemon);
