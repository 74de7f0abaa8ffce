/* Puts each span around what it encloses, and then every slice on a lane. */
#pragma once

#include "analysis/export/timeline.h"

int nesting_settle(struct export_timeline *timeline);
