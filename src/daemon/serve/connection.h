/*
 * The state of one FUSE connection. Each file of this directory calls only those before it:
 * worker, invalidate, peek, answer, watchdog, wire, room, reserve, admission, request, the
 * transports, server.
 *
 * The daemon's lock order, whole. A thread takes a lock only while it holds none but earlier ones.
 *
 *   1. the tracer's control (daemon/trace/tracer.c)
 *   2. the device transport's (daemon/serve/device.c); or a handle's gate; or the IDs'
 * (daemon/fs/ids.h)
 *   3. the pool's, then one worker's (daemon/serve/worker.h)
 *   4. the node table's (daemon/fs/nodes.h), then one file's contents' (daemon/fs/contents.h)
 *   5. any one of:
 *      serve/: the fences', the reserve's, the watchdog's, the spares', the refuser's, the peeks'
 *      or an invalidation's
 *      monitor/: the injector's, the activity's or a slot of the callers
 *      fs/: the turns', the volumes', MPI-IO's or the closer's
 *      the trace's callers' or writer's, or one of watch/ or control/
 *   6. the list of feeds, then one feed, then the spool (trace/)
 *   7. the log's
 *
 * Under the pool's or a worker's, nothing calls the store, reads /proc or starts a thread.
 */
#pragma once

#include <sys/eventfd.h>

#include "base/thread.h"
#include "daemon/serve/old_kernel.h"
#include "daemon/serve/peek.h"
#include "daemon/serve/reserve.h"
#include "daemon/serve/server.h"
#include "daemon/serve/watchdog.h"

#define RETURN_NS (100 * NS_PER_MS) /* by when a worker is back from a healthy request */

struct server {
	struct server_setup setup;
	int fd;
	size_t page_size;
	uint64_t offered_flags;   /* by the kernel, in its greeting */
	uint64_t transport_flags; /* what the transports want of those */
	struct old_kernel old_kernel;
	struct fences fences;
	struct peeks peeks;
	struct pool pool;
	struct reserve reserve;
	struct watchdog watchdog;

	const struct transport_ops *const *transports; /* ends with null */
	struct device *_Atomic device;                 /* each is known only to its transport */
	struct ring *ring;

	atomic_bool ready;
	atomic_bool disconnected;
	atomic_uint ending;        /* of enum server_ending; 0 while all is served */
	atomic_uint invalidations; /* threads that wait inside the connection */
	_Atomic int64_t warned_full_ns;
};

/* Sets one of the server's flags, and tells the daemon. */
static inline void server_raise(struct server *server, atomic_bool *flag)
{
	if (!atomic_exchange(flag, true))
		eventfd_write(server->setup.event_fd, 1);
}
