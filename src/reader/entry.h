/* A record as it is read back from a trace. */
#pragma once

#include <jansson.h>

#include "flowfs/record.h"

#define ENTRY_ABSENT (-1)

/* Everything that it points to lasts only until the visitor returns. */
struct entry {
	enum record_type type; /* records of unknown types are not visited */
	int op;                /* an enum op; ENTRY_ABSENT without one, or if its name is unknown */

	/* Decoded and terminated, or null if absent. Paths are the exact bytes, from *_hex if
	 * given. */
	const char *op_name;
	const char *host; /* never null: it falls back to the header's, then to "" */
	const char *path;
	const char *new_path;
	const char *flags;
	const char *error;
	size_t path_length;

	/* 0 if absent. */
	uint64_t flow;
	uint64_t open_flow;
	uint64_t blocked_by;
	int64_t ts_us;
	int64_t shift_us; /* what a clock offset has added to the times, except in LINE */
	int64_t dur_ns;
	int64_t io_ns;
	int64_t ret;
	int32_t pid;
	int32_t tid;

	/* ENTRY_ABSENT if absent. */
	int32_t rank;
	int64_t offset;
	int64_t size;
	int64_t cpu_ns;

	enum via via;
	bool writeback;
	bool injected;
	bool deleted;
	bool datasync;
	bool wait;

	/* The whole record, for every type but op. */
	const json_t *json;

	/* Where it stands. LINE is not terminated, and has no line end. */
	const char *line;
	size_t line_length;
	const char *file;
	uint64_t line_number;

	/*
	 * Which trace of the set it is from: a file, or a stretch of one from a header on. Flows
	 * and pids are unique only within a mount, which is a host and a daemon's pid: traces of
	 * one mount share MOUNT. Both are stable from one reading of a set to the next, but not
	 * dense.
	 */
	uint64_t trace;
	uint64_t mount;
};

/* The whole record of any type, as a new object. Slow. */
json_t *entry_to_json(const struct entry *entry);

static inline enum moves entry_moves(const struct entry *entry)
{
	return entry->op < 0 ? MOVES_NOTHING : op_table[entry->op].moves;
}

static inline uint64_t entry_bytes(const struct entry *entry)
{
	return entry_moves(entry) != MOVES_NOTHING && entry->ret > 0 ? (uint64_t)entry->ret : 0;
}
