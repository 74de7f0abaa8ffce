/* Recording on demand. Starts and stops wait for the trace's disk, so each has a thread. */
#pragma once

#include "daemon/life/state.h"

/* These lack the file and the header. */
struct trace_settings recording_settings(const struct config *config);

json_t *recording_start(const struct control_command *command);
json_t *recording_stop(const struct control_command *command);
