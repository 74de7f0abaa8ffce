/* Finding the daemon of another run, or starting one. */
#pragma once

#include "cli/launcher.h"
#include "daemon/life/plan.h"

/* Returns once the mount answers, or false after saying why not. Call launcher_close() anyway. */
bool start_mount(struct launcher *launcher, const struct daemon_plan *plan);
