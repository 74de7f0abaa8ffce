/* The COMMAND of `flowfs run`. */
#pragma once

#include "cli/launcher.h"
#include "config/config.h"

/*
 * Runs it while relaying the daemon's messages, ends it on a signal or an abort, and returns its
 * status as a shell would. One that cannot be killed is left behind. If flowfs could not prepare
 * its start, launcher_explain() has been told why.
 */
int command_run(struct launcher *launcher, char **argv, const struct config *config);
