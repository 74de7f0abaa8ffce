/* Asking a running mount's daemon one thing. */
#pragma once

#include "base/clock.h"
#include "control/channel.h"

#define LIVE_PATIENCE_NS (3 * NS_PER_S) /* for what a daemon answers from memory */

/* Takes COMMAND. A reply with the event "error" becomes ERROR; any other loses its "event" key. */
int live_ask_entry(const struct mount_entry *entry, json_t *command, int64_t patience_ns,
		   json_t **reply, struct error *error);

/* The same for a mount point as the user typed it. */
int live_ask(const char *mountpoint, json_t *command, int64_t patience_ns, json_t **reply,
	     struct error *error);
