/* What `flowfs run` prints when it ends. */
#pragma once

#include "cli/launcher.h"

void summary_print(struct launcher *launcher, unsigned keep);
