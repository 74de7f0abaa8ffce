/*
 * What libflowfs and the daemon share.
 *
 * At its first span a thread connects to the daemon's abstract socket, says who it is, gets a piece
 * of memory, and hangs up. There it keeps a stack of the spans that it is in, and a queue of what
 * it has finished. A program may be linked with the library of another release, so any change here
 * needs a new SPAN_PROTOCOL.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "flowfs/record.h"

#define SPAN_PROTOCOL 1
#define SPAN_SOCKET_VARIABLE "FLOWFS_SPANS"
#define SPAN_OUTER_VARIABLE "_FLOWFS_SPAN" /* SOCKET:FLOW of the span that encloses a process */

/* What `flowfs run` tells libflowfs and the Python module, besides where the daemon is. */
#define FUNCTIONS_VARIABLE "FLOWFS_FUNCTIONS"
#define PROGRAM_VARIABLE "_FLOWFS_PROGRAM" /* the path of flowfs, which carries the library */

/* For each mount, a line with its mount point and one with a path that leads under it. */
#define STORES_VARIABLE "_FLOWFS_STORES"

#define SPAN_DEPTH 256
#define SPAN_QUEUE_BYTES (UINT64_C(1) << 20)
#define SPAN_ENTRY_MAX 16384 /* bytes */

/* Threads take their flows in blocks, far above those of requests and exact in a double. */
#define SPAN_FIRST_FLOW UINT64_C(100000000000000)
#define SPAN_FLOW_BLOCK UINT64_C(10000000)
#define SPAN_FLOW_LIMIT (UINT64_C(1) << 53)

struct span_hello {
	uint32_t protocol;
	int32_t pid; /* both as the thread sees them */
	int32_t tid;
};

enum span_entry_kind {
	SPAN_ENTRY_SPAN = 1,
	SPAN_ENTRY_START, /* of a span; only under --debug */
	SPAN_ENTRY_LINK,
	SPAN_ENTRY_FUNCTIONS, /* its values are a path and names, each with its terminator */
};

/* The name, the comp and the values follow it, without terminators. */
struct span_entry {
	uint8_t kind;
	uint8_t phase; /* of a link */
	uint8_t name_length;
	uint8_t comp_length;
	uint32_t values_length;
	uint64_t flow; /* or a link's ID */
	uint64_t outer;
	int64_t start_ns;
	int64_t dur_ns;
	int64_t cpu_ns;
};

/* The key and then the value follow it. It lies at any address. */
struct span_value_head {
	uint8_t is_text;
	uint8_t key_length;
	uint16_t length;
};

struct span_frame {
	_Alignas(64) _Atomic uint64_t flow; /* 0 while the frame is being filled */
	_Atomic int64_t deadline_ns;        /* the time allowed; 0 if unlimited */
	_Atomic uint32_t version;           /* of the values; odd while they change */
	struct span_entry entry;
	char text[SPAN_NAME_MAX + SPAN_COMP_MAX + SPAN_VALUES_BYTES];
};

struct span_memory {
	/* Robust, and held by the thread, so the kernel marks it at the thread's death or exec. */
	pthread_mutex_t life;
	_Atomic uint32_t ended;
	_Atomic uint32_t has_deadlines; /* now or earlier */
	_Atomic uint64_t dropped;

	/* The daemon's. */
	_Alignas(64) _Atomic uint64_t tail;
	_Atomic uint64_t next_flows; /* a block, until the thread takes it and leaves 0 */
	_Atomic uint32_t recording;  /* so room is worth waiting for */
	uint32_t debug;
	int32_t daemon; /* its pid */

	/* A span that ends is queued before it leaves the stack. */
	_Alignas(64) _Atomic uint64_t head; /* in bytes */
	_Atomic uint64_t innermost;         /* its own span, or else one that it has inherited */
	_Atomic uint32_t depth;
	struct span_frame frames[SPAN_DEPTH];

	/* An entry that starts near the end runs on past it. */
	_Alignas(64) char queue[SPAN_QUEUE_BYTES + SPAN_ENTRY_MAX];
};

static inline uint64_t span_entry_length(const struct span_entry *entry)
{
	return sizeof(*entry) + entry->name_length + entry->comp_length +
	       (uint64_t)entry->values_length;
}

static inline uint64_t span_entry_room(uint64_t length)
{
	return (length + 7) & ~UINT64_C(7);
}

static inline bool span_is_flow(uint64_t flow)
{
	return flow >= SPAN_FIRST_FLOW && flow < SPAN_FLOW_LIMIT;
}

/* The flow in VALUE of SPAN_OUTER_VARIABLE, or 0 if that is null or of another daemon. */
static inline uint64_t span_parse_outer(const char *value, const char *socket)
{
	size_t length = strlen(socket);

	if (!value || strncmp(value, socket, length) != 0 || value[length] != ':')
		return 0;

	uint64_t flow = strtoull(value + length + 1, NULL, 10);
	return span_is_flow(flow) ? flow : 0;
}
