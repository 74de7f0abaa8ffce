/* What `flowfs run` prints when it ends. */
#pragma once

#include "cli/launcher.h"
#include "config/config.h"

void summary_print(struct launcher *launcher, const struct config *config);
