/*
 * What the preloaded library and the daemon share.
 *
 * The library asks by ioctl on the program's own descriptor, which says which open file is meant
 * and that the caller has it. It gets a grant: the store's descriptor, good for as long as the
 * board lists the grant's ID. Each thread notes its transfers in a queue of its own.
 */
#pragma once

#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/ioctl.h>

#define SHORTCUT_DEVICES "_FLOWFS_SHORTCUT" /* a variable: the mounts' numbers, between commas */

#define GRANT_SLOTS 65536 /* an ID is a slot, and above it how often that was used */
#define QUEUE_SLOTS 16384
#define GRANTED_FLAGS (O_ACCMODE | O_APPEND | O_DIRECT | O_NOATIME | O_SYNC)

/* Only the daemon writes it. */
struct board {
	int32_t daemon; /* its pid */
	_Atomic uint32_t injecting;
	_Atomic uint32_t clearings; /* of the rules */
	_Atomic uint32_t wants_cpu;
	_Atomic uint32_t grants[GRANT_SLOTS];
};

struct transfer {
	uint32_t grant;
	uint16_t writes;
	uint16_t injected;
	int64_t start_ns;
	int64_t offset;
	int64_t size;
	uint64_t span; /* the thread's innermost, or 0 */

	/* Once it has finished. */
	int64_t dur_ns;
	int64_t cpu_ns; /* negative if not measured */
	int64_t ret;
};

/*
 * The slot at HEAD is never one that waits to be read: it holds the transfer in progress. The
 * thread sets BUSY and then looks at the board, and the daemon clears a grant and then looks at
 * BUSY, so one of them sees the other.
 */
struct queue {
	_Atomic uint64_t head;
	_Atomic uint64_t dropped;
	_Atomic uint32_t busy;              /* the grant in use, or 0 */
	_Alignas(64) _Atomic uint64_t tail; /* the daemon's */
	_Alignas(64) struct transfer slots[QUEUE_SLOTS];
};

/* The descriptors are sent to a socket of the caller's, with the cookie, before the answer. */
struct grant_request {
	uint64_t cookie;
	int32_t flags;
	uint32_t wants_queue;
	uint32_t name_length;
	char name[12]; /* abstract */

	uint32_t grant;
	uint32_t tag; /* the offset of the store's descriptor, by which it can be recognised */
};

enum sent_fd {
	SENT_FILE,
	SENT_BOARD,
	SENT_QUEUE, /* if it was wanted */
	SENT_COUNT,
};

struct fault_request {
	uint32_t writes;

	uint32_t hit;
	int32_t error;
	uint32_t clearings;
	int64_t delay_ns; /* INT64_MAX: until the rules are cleared */
};

/*
 * The preloaded library exports this, and libflowfs calls it in each thread that has spans: SPAN is
 * where the flow of its innermost is kept from now on, or null. It means something to DAEMON only.
 */
void flowfs_shortcut_follow(const uint64_t *span, int32_t daemon)
	__attribute__((visibility("default")));

#define SHORTCUT_GRANT _IOWR(0xfb, 0xf1, struct grant_request)
#define SHORTCUT_FAULT _IOWR(0xfb, 0xf2, struct fault_request)
#define SHORTCUT_RECALL _IO(0xfb, 0xf3) /* the file is about to be mapped */
