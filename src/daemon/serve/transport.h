/*
 * A transport carries requests from the kernel to workers, and answers back. It starts its own
 * workers, gives each message to admission_dispatch(), and keeps its state to itself.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

struct caller;
struct server;
struct worker;

struct transport_ops {
	/* For each mount. The last two are called even if start() failed or was not reached. */
	int (*start)(struct server *server);
	void (*dismiss)(struct server *server); /* idle workers end, if the mount is gone */
	void (*stop)(struct server *server);    /* once no worker is left */

	/* Optional. After the kernel's greeting. True: it will say itself when the mount is ready.
	 */
	bool (*greeted)(struct server *server);
	/* Optional. In each of the watchdog's rounds. True: it needs another. */
	bool (*watch)(struct server *server, int64_t now_ns);

	/* For the worker's present message. */
	ssize_t (*answer)(struct worker *worker, const struct iovec *parts, int count);
	/* Answers in the worker's place, under its lock. Never waits. */
	void (*fail)(struct worker *worker, int error);
	/* Has the reserve worker serve the copy of a message that another worker received. */
	void (*serve_deferred)(struct worker *worker, size_t length);

	/* Optional. CALLER may be null. OVERLAPS: more like it may come before it is answered. */
	void (*place)(struct worker *worker, const struct caller *caller, bool overlaps);
	/* Optional. The worker is about to wait for something that may take another request. */
	void (*expect_wait)(struct worker *worker);
};

extern const struct transport_ops device_transport;
extern const struct transport_ops ring_transport;

#define EACH_TRANSPORT(server, each)                                                               \
	for (const struct transport_ops *const *at_ = (server)->transports, *(each);               \
	     ((each) = *at_); at_++)
