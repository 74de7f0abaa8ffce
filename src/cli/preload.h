/* Has the programs that this process goes on to run preload the library, which flowfs carries. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/*
 * WELCOME is the daemon's event "ready". Under a mount it does nothing unless there are LIBRARIES.
 * This looks at filesystems, and so may hang.
 */
int preload_install(const json_t *welcome, unsigned libraries, struct error *error);
