/* Sets the variables of library/protocol.h, for the programs that this process goes on to run.
 */
#pragma once

#include "cli/launcher.h"
#include "daemon/life/daemon.h"

void offer_library(const struct launcher *launcher, const struct daemon_plan *plan);
