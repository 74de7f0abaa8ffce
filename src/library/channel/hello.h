/* What the library says to the daemon's socket. Each message has a connection of its own. */
#pragma once

#include <sys/types.h>

#include "library/protocol.h"

/* Returns the socket's name, or null if the environment names no daemon. */
const char *hello_init(void);

/* Null if there is no daemon to be had now. With QUICK it does not wait for one, if it can help it.
 */
struct span_memory *hello_join(bool quick);

/* After a failure, another try is not due for a while, and never once the daemon has gone. */
bool hello_is_due(void);

/* PID is as we see it, or 0 for our own. COMM and PATH may be null. */
void hello_tell_unseen(enum unseen_reason reason, pid_t pid, const char *comm, const char *path);

/* Whether a rule hits this call. */
bool hello_ask_fault(enum op op, const char *path, size_t length, struct fault_answer *answer);

bool hello_daemon_lives(void);
