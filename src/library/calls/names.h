/* The ends of calls that change what names stand for. RESULT is -1 with errno set, or 0. */
#pragma once

#include "library/calls/call.h"

void removal_end(struct call *call, long result);
void rename_end(struct call *call, long result);
