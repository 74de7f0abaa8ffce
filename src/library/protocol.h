/*
 * What the library and the daemon share.
 *
 * At its first span or traced call a thread connects to the daemon's abstract socket, says who it
 * is, and hangs up with a piece of memory in common. There it keeps the spans and calls that it is
 * in, and a queue of what it has finished. A program may be linked with the library of another
 * release, so any change here needs a new SPAN_PROTOCOL.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "flowfs/record.h"

#define SPAN_PROTOCOL 2
#define SPAN_SYMBOL(name)                                                                          \
	"flowfs_2_" #name /* shared by two copies of the library in one process                    \
			   */
#define SPAN_SOCKET_VARIABLE "FLOWFS_SPANS"
#define SPAN_OUTER_VARIABLE "_FLOWFS_SPAN" /* SOCKET:FLOW of the span that encloses a process */

/* What `flowfs run` tells libflowfs and the Python module, besides where the daemon is. */
#define FUNCTIONS_VARIABLE "FLOWFS_FUNCTIONS"
#define PROGRAM_VARIABLE "_FLOWFS_PROGRAM" /* the path of flowfs, which carries the library */

/* For each mount, a line with its mount point and one with a path that leads under it. */
#define STORES_VARIABLE "_FLOWFS_STORES"

/*
 * The socket's name, and then for each traced directory a colon, the length of its real path in
 * decimal, and that path: "flowfs-spans/1f:8/scratch:5/data".
 */
#define DIRECTORIES_VARIABLE "_FLOWFS_DIRECTORIES"

/* The same in its place under a mount, where the library is loaded only for the layers. */
#define MOUNTS_VARIABLE "_FLOWFS_MOUNTS"

/* In decimal, a bit for each layer of --libraries. */
#define LAYERS_VARIABLE "_FLOWFS_LAYERS"

/* A second socket takes HELLO_BRING, while a thread has no rules or settings to wait for. */
#define QUICK_SOCKET_SUFFIX "+"

#define CALL_DEPTH 4
#define CALL_PATH_MAX 4096 /* bytes, with a terminator */
#define SPAN_DEPTH 256
#define SPAN_LOOSE 1024 /* frames after those of the stack, for spans that end in any order */
#define SPAN_FRAMES (SPAN_DEPTH + SPAN_LOOSE)
#define SPAN_ENDS 4096
#define SPAN_QUEUE_BYTES (UINT64_C(1) << 20)
#define SPAN_ENTRY_MAX 16384 /* bytes */

/* Threads take their flows in blocks, far above those of requests and exact in a double. */
#define SPAN_FIRST_FLOW UINT64_C(100000000000000)
#define SPAN_FLOW_BLOCK UINT64_C(10000000)
#define SPAN_FLOW_LIMIT (UINT64_C(1) << 53)

/* A message to the socket. Its text follows it. */
enum hello_kind {
	HELLO_JOIN =
		1,    /* answered by a byte and the memory. The text is the launcher's variables */
	HELLO_BRING,  /* the same, but the memory comes with it, and nothing is answered */
	HELLO_UNSEEN, /* the text is a path, or empty */
	HELLO_FAULT,  /* answered by a fault_answer. The text is a path */
};

#define HELLO_TEXT_MAX 4096

struct hello {
	uint32_t protocol;
	uint32_t kind;
	int32_t pid; /* all as the thread sees them */
	int32_t tid;
	int32_t parent;
	int32_t subject;  /* the process that is unseen, if it is another */
	uint32_t what;    /* the reason for that, or the operation that a fault may hit */
	uint64_t program; /* changes with exec */

	/* One moment by both clocks, since a time namespace shifts the first. */
	int64_t monotonic_ns;
	int64_t realtime_ns;
	char comm[16];
};

struct fault_answer {
	int64_t delay_ns;
	int32_t error; /* a negative errno, or 0 */
	uint32_t clearings;
	uint32_t hit;
};

enum span_entry_kind {
	SPAN_ENTRY_SPAN = 1,
	SPAN_ENTRY_START, /* of a span; only under --debug */
	SPAN_ENTRY_LINK,
	SPAN_ENTRY_FUNCTIONS, /* its values are a path and names, each with its terminator */
	SPAN_ENTRY_CALL,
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
	_Alignas(64) _Atomic uint64_t flow; /* 0 while it is being filled, or loose and free */
	_Atomic int64_t deadline_ns;        /* the time allowed; 0 if unlimited */
	_Atomic uint32_t version;           /* of the values; odd while they change */
	struct span_entry entry;
	char text[SPAN_NAME_MAX + SPAN_COMP_MAX + SPAN_VALUES_BYTES];
};

/* Of a span that was lent: another thread, task or process may take itself to be in it. */
struct span_end {
	uint64_t flow;
	uint64_t outer;
	int64_t end_ns;
};

enum call_trait {
	CALL_DATASYNC = 1 << 0,
	CALL_WAITS = 1 << 1, /* for a lock, if another holds it */
	CALL_DELETED = 1 << 2,
	CALL_INJECTED = 1 << 3,
	CALL_HELD = 1 << 4, /* its thread sleeps for a rehearsed fault, or until it is complete */
	CALL_UNFINISHED = 1 << 5, /* its thread has died or jumped out of it */
	CALL_OPENS = 1 << 6,
	CALL_CLOSES = 1 << 7,
	CALL_ASYNCHRONOUS = 1 << 8, /* it is shown once for each wait, and once more at its end */
};

enum call_lock {
	LOCK_NONE,
	LOCK_TO_READ,
	LOCK_TO_WRITE,
	LOCK_TO_UNLOCK,
};

/*
 * The values of an entry for a call, whose flow is the token of its open file, or 0. An absolute
 * path follows, and then a second one, a link's target or an attribute's name. The rest is as in
 * struct record_request.
 */
struct call_values {
	uint8_t op;
	uint8_t has;
	uint8_t set;
	uint8_t lock;
	uint16_t traits;
	uint16_t path_length;
	uint16_t number; /* the low bits of its frame's */
	uint32_t flags;  /* or an ioctl's command */
	uint32_t mode;
	uint32_t owner;
	uint32_t group;
	int64_t offset;
	int64_t new_offset;
	uint64_t size;
	int64_t ret;
};

/* A call in progress. Another can begin inside it in a signal handler, or in another's wrapper. */
struct call_frame {
	_Alignas(64) _Atomic uint64_t number; /* 0 while the frame is free or being filled */
	struct span_entry entry;
	struct call_values values;
	char text[2 * CALL_PATH_MAX];
};

struct span_memory {
	/* Robust, and held by the thread, so the kernel marks it at the thread's death or exec. */
	pthread_mutex_t life;
	_Atomic uint32_t ended;
	_Atomic uint32_t has_deadlines; /* now or earlier */
	_Atomic uint64_t dropped[2];    /* spans, and calls */
	_Atomic uint32_t loose_count;   /* of frames that have ever been used */
	_Atomic uint32_t unframed;      /* loose spans that are open, and found none */
	_Atomic uint64_t end_count;

	/* The daemon's. */
	_Alignas(64) _Atomic uint64_t tail;
	_Atomic uint64_t next_flows; /* a block, until the thread takes it and leaves 0 */
	_Atomic uint32_t recording;  /* so room is worth waiting for */
	uint32_t debug;
	_Atomic uint32_t wants_cpu;
	_Atomic uint32_t clearings;    /* of the rules */
	_Atomic uint64_t injected_ops; /* a bit for each that a rule may hit */

	/* A span that ends is queued before it leaves the stack. */
	_Alignas(64) _Atomic uint64_t head; /* in bytes */
	_Atomic uint64_t innermost;         /* its own span, or else one that it has inherited */
	_Atomic uint32_t depth;
	struct call_frame calls[CALL_DEPTH]; /* and so is a call */
	struct span_frame frames[SPAN_FRAMES];
	struct span_end ends[SPAN_ENDS]; /* the latest, each before its span is queued */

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

/* strtoull() is a new symbol in new C libraries, which the library must not need. */
static inline uint64_t span_parse_number(const char *text, const char **end)
{
	uint64_t number = 0;

	for (; *text >= '0' && *text <= '9'; text++)
		number = 10 * number + (uint64_t)(*text - '0');
	*end = text;
	return number;
}

/* The flow in VALUE of SPAN_OUTER_VARIABLE, or 0 if that is null or of another daemon. */
static inline uint64_t span_parse_outer(const char *value, const char *socket)
{
	size_t length = strlen(socket);

	if (!value || strncmp(value, socket, length) != 0 || value[length] != ':')
		return 0;

	uint64_t flow = span_parse_number(value + length + 1, &value);
	return span_is_flow(flow) ? flow : 0;
}
