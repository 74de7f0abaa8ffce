/* Has the programs that this process goes on to run preload the library, which flowfs carries. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* DEVICES is for SHORTCUT_DEVICES. The library is never put where IS_TRACED says so. */
int shortcut_install(const char *devices, bool (*is_traced)(const void *context, const char *path),
		     const void *context, struct error *error);
