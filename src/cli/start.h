/* Finding the daemon of another run, or starting one. */
#pragma once

#include "cli/launcher.h"
#include "daemon/life/plan.h"

/*
 * Returns once the daemon answers, or false after saying why not. Call launcher_close() anyway.
 * PROGRAM is a run's. If the shortcut cannot see it, that is taken out of the plan's settings.
 */
bool start_mount(struct launcher *launcher, const struct daemon_plan *plan, const char *program);
