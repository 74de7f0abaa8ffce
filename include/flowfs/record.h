/* The records of trace format 1, as they are held in memory. See docs/trace-format.md. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "flowfs/ops.h"

#define TRACE_FORMAT_VERSION 1
#define RECORD_PATH_MAX 8192 /* bytes in a path, with its terminator */
#define MARK_TEXT_MAX 512    /* bytes */
#define SPAN_NAME_MAX 255    /* bytes */
#define SPAN_COMP_MAX 31
#define SPAN_KEY_MAX 63
#define SPAN_TEXT_MAX 1023
#define SPAN_VALUES_MAX 32 /* in one span */
#define SPAN_VALUES_BYTES 2048
#define STACK_FRAMES_BYTES 3072
#define STACK_NOTE_MAX 128
#define NO_RANK (-1)
#define LATEST_SUFFIX ".latest" /* of the file beside a trace that has its unwritten sums */

enum record_type {
	RECORD_HEADER,
	RECORD_PROCESS,
	RECORD_OP,
	RECORD_SLOW,
	RECORD_TIMEOUT,
	RECORD_LATE,
	RECORD_MARK,
	RECORD_DROPPED,
	RECORD_FOOTER,
	RECORD_BLOCKED,
	RECORD_SPAN,
	RECORD_LINK,
	RECORD_THREAD,
	RECORD_FAULT,
	RECORD_COUNTER,
	RECORD_SUM,
	RECORD_TYPE_COUNT,
};

/* The values of the key "via": X(identifier, name). */
#define VIAS(X) X(URING, "uring") X(SYSCALL, "syscall") X(SHORTCUT, "shortcut")

enum via {
	VIA_NONE,
#define VIA(id, name) VIA_##id,
	VIAS(VIA)
#undef VIA
};

/* Null for VIA_NONE and for any number past the last. */
static inline const char *via_name(enum via via)
{
#define VIA(id, name) via == VIA_##id ? (name):
	return VIAS(VIA) NULL;
#undef VIA
}

/* Which of a request's optional numbers apply. */
enum {
	HAS_OFFSET = 1 << 0,
	HAS_SIZE = 1 << 1,
	HAS_NEW_OFFSET = 1 << 2,
	HAS_FLAGS = 1 << 3,
	HAS_MODE = 1 << 4,
	HAS_OWNER = 1 << 5,
	HAS_GROUP = 1 << 6,
	HAS_COMMAND = 1 << 7,
};

/* What a SETATTR sets: the key "set", a list of size, uid, gid, mode, atime and mtime. */
enum {
	SET_SIZE = 1 << 0,
	SET_UID = 1 << 1,
	SET_GID = 1 << 2,
	SET_MODE = 1 << 3,
	SET_ATIME = 1 << 4,
	SET_MTIME = 1 << 5,
};

/* One of a program's own values. Neither string is terminated. */
struct record_value {
	const char *key;
	const char *text; /* null for a number */
	uint16_t key_length;
	uint16_t text_length;
	int64_t number;
};

/* Where a thread is in its program. */
struct record_stack {
	unsigned count;
	int own;                         /* the innermost frame of the program's own code, or -1 */
	char note[STACK_NOTE_MAX];       /* why frames are missing, or empty */
	char frames[STACK_FRAMES_BYTES]; /* from the innermost, each with its terminator */
};

/* What was asked. Null strings, zero flows and pids, and false flags are left out of records. */
struct record_request {
	enum op op;
	unsigned has;
	uint64_t flow;
	uint64_t open_flow;
	uint64_t span;    /* the flow of the caller's innermost open span */
	int64_t start_ns; /* monotonic */
	int32_t pid;
	int32_t tid;
	int32_t rank;
	unsigned value_count;
	const char *name; /* of a span that is slow or past its deadline; OP then means nothing */
	const char *comp; /* of that span, as are the values */
	const struct record_value *values;
	const struct record_stack *stack; /* the caller's, for a slow or timeout record */
	const char *path;
	const char *new_path; /* rename, link, copy_file_range */
	const char *target;   /* symlink; under 4096 bytes */
	const char *xattr;    /* the attribute's name; under 256 bytes */
	const char *lock;     /* "read", "write" or "unlock" */
	int64_t offset;
	int64_t new_offset; /* copy_file_range */
	uint64_t size;
	/*
	 * Written as names joined by "|". The operation says of which kind: O_* for open, create,
	 * opendir and tmpfile; FALLOC_FL_*; RENAME_*; SEEK_* for lseek; R_OK and the like for
	 * access; XATTR_* for setxattr.
	 */
	uint32_t flags;
	uint32_t mode;    /* written as an octal string */
	uint32_t owner;   /* chown: "new_uid" */
	uint32_t group;   /* chown: "new_gid" */
	uint32_t command; /* ioctl: "cmd", a hexadecimal string */
	unsigned set;
	bool datasync;
	bool wait; /* a lock request that may block */
	bool deleted;
	bool writeback;
	bool mapped; /* a read for a mapping or a splice */
	bool injected;
	bool unfinished;  /* its thread died in it, or jumped out of it */
	const char *comm; /* of its caller, for sums; may be null */
};

static inline const char *request_op_name(const struct record_request *request)
{
	return request->name ? "span" : op_table[request->op].name;
}

static inline enum category request_category(const struct record_request *request)
{
	return request->name ? CATEGORY_APP : op_table[request->op].category;
}

/* How it ended: the rest of an op or late record. */
struct record_result {
	int64_t ret;
	int64_t dur_ns;
	int64_t io_ns;
	int64_t cpu_ns; /* negative if not measured */
	uint64_t blocked_by;
	enum via via;
};

/* How it stands while it runs: the rest of a slow or timeout record. */
struct record_wait {
	int64_t age_ns;
	int64_t deadline_ns; /* the time allowed; 0 if unlimited */
	const char *action;  /* timeout only: "fail", "warn" or "abort" */
	const char *wchan;
	enum via via;
};

/* A thread that waits in the kernel with no request in flight. Empty strings are left out. */
struct record_blocked {
	int64_t start_ns; /* monotonic: when it was first seen waiting */
	int64_t age_ns;
	int64_t deadline_ns; /* the time allowed; 0 if unlimited */
	int32_t pid;
	int32_t tid;
	int32_t rank;
	uint64_t blocked_by;
	const char *comm;
	const char *syscall;
	const char *wchan;
	const char *path;                 /* absolute */
	const char *action;               /* null unless it has missed its deadline */
	const struct record_stack *stack; /* or null */
};

enum link_phase {
	LINK_BEGIN,
	LINK_STEP,
	LINK_END,
	LINK_PHASE_COUNT,
};

/*
 * What was summed within a span, as its keys inner_*: requests with their bytes and time, and the
 * outermost calls of libraries with theirs, and with their time outside requests.
 */
#define INNER_COUNTS(X)                                                                            \
	X(requests) X(read) X(written) X(ns) X(calls) X(call_bytes) X(call_ns) X(library_ns)

struct record_inner {
#define MEMBER(name) uint64_t name;
	INNER_COUNTS(MEMBER)
#undef MEMBER
};

/* A span, or a point of a link. */
struct record_span {
	char name[SPAN_NAME_MAX + 1];
	uint64_t span; /* the enclosing one, or 0 */
	int64_t start_ns;
	int32_t pid;
	int32_t tid;
	int32_t rank;
	const char *comm; /* for sums; may be null */

	/* Of a link. */
	int64_t id;
	enum link_phase phase;

	/* Of a span. */
	char comp[SPAN_COMP_MAX + 1];
	uint64_t flow;
	int64_t dur_ns;
	int64_t cpu_ns; /* negative if not measured */
	bool open;      /* it had not ended after DUR_NS */
	unsigned value_count;
	struct record_value values[SPAN_VALUES_MAX];
	struct record_inner inner;
};

static inline bool span_is_library_call(const struct record_span *span)
{
	return strcmp(span->comp, "mpiio") == 0 || strcmp(span->comp, "hdf5") == 0 ||
	       strcmp(span->comp, "pnetcdf") == 0;
}

enum unseen_reason {
	UNSEEN_NO_LIBRARY,
	UNSEEN_MAPPING,
	UNSEEN_IO_URING,
	UNSEEN_RAW_CALLS,
	UNSEEN_REASON_COUNT,
};

/* Something that a trace of the shortcut cannot hold. */
struct record_unseen {
	int64_t time_ns;
	int32_t pid;
	enum unseen_reason reason;
	char comm[16];
	const char *path; /* or null */
};

struct record_process {
	int32_t pid;
	int32_t rank;
	int32_t world_size; /* 0 if unknown */
	uint32_t uid;
	char comm[16];
	char job[64];  /* empty outside a job */
	char step[16]; /* of the job; empty outside one */
};
