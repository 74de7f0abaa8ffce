/*
 * Ending a mount. Every wait here is short and bounded, except one: writeback holds data that an
 * application was told is written, so it is waited for until the user says otherwise. Those who
 * still use the mount are served afterwards, with nobody waiting: see linger.h.
 */
#pragma once

#include "daemon/life/state.h"

/* Both return at once, and leave the work to a thread. The command may refuse a busy mount. */
void shutdown_begin(struct daemon *daemon, unsigned ending);
json_t *shutdown_unmount(const struct control_command *command);
