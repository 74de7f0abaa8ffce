/*
 * Where the `flowfs run`s that share a daemon meet: an abstract socket. Whoever binds it first
 * starts the daemon and hands the socket on. The others connect at once, and wait in its backlog
 * until that daemon is ready or has failed.
 *
 * On the host there is one place for a user and mount point. Private namespaces have one for each
 * job step and set of options too, by which commands from outside also find them. So has the
 * shortcut, whose runs commands find by other names (unmounted.h).
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct place {
	char name[100];
};

/* The scheduler's name for the job that this process is in, and for its step; or "". */
const char *meeting_job(void);
const char *meeting_step(void);

/* The number of this process's mount namespace. */
uintmax_t meeting_namespace(void);

/* Only those with the same TERMS meet there. They are null for a mount in the host's namespace. */
int meeting_name(struct place *place, const char *const *mountpoints, int count,
		 const json_t *terms, bool private);

/*
 * Returns a listening socket and sets *FIRST, or one connected to the first's. -EAGAIN: try again.
 * -EACCES: another user has taken the name.
 */
int meeting_attend(const struct place *place, bool *first);
bool meeting_is_held(const struct place *place);

/* The daemons with a private namespace that came from ours: the caller's own, or for root all. */
void meeting_each_private(void (*visit)(pid_t daemon, bool our_job, void *context), void *context);
