/*
 * Where the `flowfs run`s of one user and mount point meet: an abstract socket. Whoever binds it
 * first starts the daemon and hands the socket on. The others connect at once, and wait in its
 * backlog until that daemon is ready or has failed.
 */
#pragma once

#include <stdbool.h>

/*
 * Returns a listening socket and sets *FIRST, or one connected to the first's. -EAGAIN: try again.
 * -EACCES: another user has taken the name.
 */
int meeting_attend(const char *mountpoint, bool *first);
