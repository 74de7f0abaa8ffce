/* What a launcher asks of the daemon that it starts or joins. */
#pragma once

#include "config/config.h"
#include "control/connections.h"

struct daemon_plan {
	struct config *config;
	int count;
	const char *directories[MAX_DIRECTORIES]; /* both as typed */
	const char *mountpoints[MAX_DIRECTORIES];
	bool private;       /* in a namespace of its own */
	bool may_move;      /* to one, if the host's will not do */
	enum role launcher; /* an owner if the mount is to end with the process that starts it */
	bool for_run;
	char *const *command; /* of a run */
	int meeting_fd;       /* the listening socket of meeting_attend(), or -1 */
};

/* By the text alone. No other directory can be given with the root. */
bool plan_traces_root(const struct daemon_plan *plan);

/* What two runs must agree on to share a daemon. */
json_t *plan_terms(const struct daemon_plan *plan);

/* The same for the shortcut, which has no mount that would force strangers to share. */
json_t *plan_unmounted_terms(const struct daemon_plan *plan);
json_t *plan_join_command(const struct daemon_plan *plan);
