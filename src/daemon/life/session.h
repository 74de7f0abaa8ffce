/* Making the FUSE mount, and saying how to mend it when that is refused. */
#pragma once

#include "daemon/life/state.h"

int session_check_device(struct error *error);

/* Fills in the mount's place. */
int session_mount(struct daemon *daemon, struct mount *mount, struct error *error);
