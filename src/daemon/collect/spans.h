/*
 * The daemon's side of the library. It shares memory with each thread of a program, records the
 * spans and calls that end, keeps the deadlines of those that have not, and tells the monitor which
 * span a caller is in.
 */
#pragma once

#include <sys/socket.h>

#include "daemon/monitor/snapshot.h"

struct spans;

struct spans_listening {
	const char *name; /* of the socket */
	int fd;           /* listens there, and is taken */
	bool (*is_allowed)(const struct ucred *peer);
	bool needs_living_peers; /* so each has to wait for an answer */

	/* For the shortcut. Without it these are -1 and null. */
	int quick_fd;     /* listens at NAME with QUICK_SOCKET_SUFFIX, and is taken */
	const char *root; /* is cut off paths, and is kept; null for whole paths */
};

/* Before the monitor has any work. If it succeeds, the monitor has the result. */
int spans_start(struct monitor *monitor, const struct spans_listening *listening);

/*
 * The rest accept null. This one records what has ended, and what is open as open. It returns false
 * if a thread of ours is stuck, and so nothing may be freed.
 */
bool spans_stop(struct spans *spans);

/* Records what has ended by now, but waits only a moment for that. */
void spans_catch_up(struct spans *spans);

/* Tells the threads what has changed of the rules and the categories. */
void spans_refresh(struct spans *spans);

/* Of the calls that have ended, and of those in progress. */
void spans_add_totals(struct spans *spans, struct tally *totals);
void spans_add_snapshots(struct spans *spans, struct snapshots *snapshots);

/* About how many spans and links there have been, recorded or not. */
uint64_t spans_count(const struct spans *spans);

/* How many things the trace has, or would have, an unseen record of. */
size_t spans_count_unseen(struct spans *spans);

/* What a program needs in SPAN_SOCKET_VARIABLE. */
const char *spans_socket(const struct spans *spans);

/* A list of the threads that are in a span, each with its spans from the outermost. */
json_t *spans_to_json(struct spans *spans);

/* A list of the collective calls that this host's ranks wait in, each with those that have not
 * come. */
json_t *spans_list_collectives(struct spans *spans);
