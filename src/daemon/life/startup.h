/*
 * From nothing to a mount that answers. Any step may hang on the store, so each is announced: the
 * launcher keeps the deadline, and can say what did not finish.
 */
#pragma once

#include "daemon/life/state.h"

int startup_check_options(const struct config *config, struct error *error);
int startup_run(struct daemon *daemon, struct error *error);
