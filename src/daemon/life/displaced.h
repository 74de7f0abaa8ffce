/* Mounts and unmounts of others that would let a run's command bypass its mount unnoticed. */
#pragma once

#include "daemon/life/state.h"

/* A descriptor that has POLLPRI when the mount table has changed; or -1 if that does not matter. */
int displaced_open(const struct daemon *daemon);

/* Never waits. */
void displaced_check(struct daemon *daemon);
