/* The `flowfs run`s that share this daemon. The mount lasts until the last of them has left. */
#pragma once

#include "daemon/life/state.h"

json_t *runs_join(const struct control_command *command);
json_t *runs_leave(const struct control_command *command);

/* Ends the mount if late runs have had their time. Returns the milliseconds left, or -1. */
int runs_check_wait(struct daemon *daemon);

/* What the runs exit with: the first failure among them. STATUS_UNKNOWN if one has not told. */
int runs_status(const struct daemon *daemon);
