/* Sets the variables of libflowfs/variables.h, for the programs that this process goes on to run.
 */
#pragma once

#include "cli/launcher.h"
#include "daemon/daemon.h"

void offer_library(const struct launcher *launcher, const struct daemon_plan *plan);
