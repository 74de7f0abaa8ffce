/*
 * The daemon's side of libflowfs. It gives each thread of a program its memory, records the spans
 * that end, keeps the deadlines of those that are open, and tells the monitor which a caller is in.
 */
#pragma once

#include <sys/socket.h>

#include "daemon/monitor/monitor.h"

struct spans;

struct spans_listening {
	const char *name; /* of the socket */
	int fd;           /* listens there, and is taken */
	bool (*is_allowed)(const struct ucred *peer);
};

/* Before the monitor has any work. If it succeeds, the monitor has the result. */
int spans_start(struct monitor *monitor, const struct spans_listening *listening);

/*
 * The rest accept null. This one records what has ended, and what is open as open. It returns false
 * if a thread of ours is stuck, and so nothing may be freed.
 */
bool spans_stop(struct spans *spans);

/* About how many spans and links there have been, recorded or not. */
uint64_t spans_count(const struct spans *spans);

/* What a program needs in SPAN_SOCKET_VARIABLE. */
const char *spans_socket(const struct spans *spans);

/* A list of the threads that are in a span, each with its spans from the outermost. */
json_t *spans_to_json(struct spans *spans);
