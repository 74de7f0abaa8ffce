/* One finding, as each of the rules makes it. */
#pragma once

#include <jansson.h>

#include "base/util.h"

/* Returns the new finding, which the list owns. */
json_t *finding_add(json_t *findings, const char *kind, const char *advice, const char *format, ...)
	PRINTF_LIKE(4, 5);

/* The time at stake, which sets the order of all that follow the stalls. */
void finding_weigh(json_t *finding, double ns);

/* A culprit's time is lost outright, and is lost without flowfs too. */
#define CULPRIT_WEIGHT 10
