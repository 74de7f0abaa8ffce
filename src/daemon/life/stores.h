/* Opening the directories to serve and those to cover, and in which namespace that happens. */
#pragma once

#include "daemon/life/state.h"

/* Before any thread, since it may change the namespace. */
int stores_open(struct daemon *daemon, struct error *error);
int stores_prepare_points(struct daemon *daemon, struct error *error);
