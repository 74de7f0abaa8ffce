/* A record as it is read back from a trace. */
#pragma once

#include <errno.h>
#include <jansson.h>
#include <string.h>

#include "base/json.h"
#include "flowfs/record.h"

#define ENTRY_ABSENT (-1)

/* These are written as a span and a mark are, so only readers need types for them. */
#define ENTRY_FUNCTIONS RECORD_TYPE_COUNT
#define ENTRY_UNSEEN (RECORD_TYPE_COUNT + 1)
#define ENTRY_LAYOUT (RECORD_TYPE_COUNT + 2)
#define ENTRY_SPREAD (RECORD_TYPE_COUNT + 3)
#define ENTRY_TYPE_COUNT (RECORD_TYPE_COUNT + 4)

/*
 * The kinds of keys.def. Each gives X its type, its enum field_kind, its value if the key is
 * absent, and its least and greatest values. UNUSED has no member of its own.
 */
#define FIELD_EXACT_MAX (INT64_C(1) << 53)
#define KEPT_TEXT(X, ...) X(const char *, TEXT, NULL, 0, 0, __VA_ARGS__)
#define KEPT_BOOL(X, ...) X(bool, BOOL, false, 0, 0, __VA_ARGS__)
#define KEPT_VIA(X, ...) X(enum via, VIA, VIA_NONE, 0, 0, __VA_ARGS__)
#define KEPT_FLOW(X, ...) X(uint64_t, INT64, 0, 0, INT64_MAX, __VA_ARGS__)
#define KEPT_TIME(X, ...) X(int64_t, INT64, 0, 0, FIELD_EXACT_MAX, __VA_ARGS__)
#define KEPT_OPTIONAL_TIME(X, ...) X(int64_t, INT64, ENTRY_ABSENT, 0, FIELD_EXACT_MAX, __VA_ARGS__)
#define KEPT_OFFSET(X, ...) X(int64_t, INT64, ENTRY_ABSENT, INT64_MIN, INT64_MAX, __VA_ARGS__)
#define KEPT_SIZE(X, ...) X(int64_t, INT64, ENTRY_ABSENT, 0, INT64_MAX, __VA_ARGS__)
#define KEPT_RESULT(X, ...) X(int64_t, INT64, 0, INT32_MIN, INT64_MAX, __VA_ARGS__)
#define KEPT_PID(X, ...) X(int32_t, INT32, 0, 0, INT32_MAX, __VA_ARGS__)
#define KEPT_RANK(X, ...) X(int32_t, INT32, ENTRY_ABSENT, NO_RANK, INT32_MAX, __VA_ARGS__)
#define KEPT_UNUSED(X, ...) X##_UNUSED(__VA_ARGS__)

/* Everything that it points to lasts only until the visitor returns. */
struct entry {
	enum record_type type; /* records of unknown types are not visited */
	int op;                /* an enum op; ENTRY_ABSENT without one, or if its name is unknown */

	/*
	 * Texts are decoded and terminated, and paths are the exact bytes, from *_hex if given.
	 * HOST is never null: it falls back to the header's, then to "".
	 */
#define MEMBER(type, kind, absent, least, most, member) type member;
#define MEMBER_UNUSED(member)
#define KEY(...)
#define KEPT(key, form, when, value, member, kind) KEPT_##kind(MEMBER, member)
#include "analysis/reader/kept.def"
#undef KEPT
#undef KEY
#undef MEMBER_UNUSED
#undef MEMBER
	size_t path_length;

	/*
	 * A sum stands for COUNT requests or spans, and any other record for one. Its times and its
	 * RET are their total, and a folded one's path is the name "*" in its directory.
	 */
	int64_t count;
	bool lacks_spread; /* a filter has left out the spread records of such a sum */
	int64_t shift_us;  /* what a clock offset has added to the times, except in LINE */

	/*
	 * The whole record, for every type but those of which there are millions: op, span and
	 * thread.
	 */
	const json_t *json;

	/* Where it stands. LINE is not terminated, and has no line end. */
	const char *line;
	size_t line_length;
	const char *file;
	uint64_t line_number;
	uint64_t ops_so_far; /* the requests of its trace, whether visited or not */

	/*
	 * Which trace of the set it is from: a file, or a section of one from a header on. Flows
	 * and pids are unique only within a mount, which is a host and a daemon's pid: traces of
	 * one mount share MOUNT. Both are stable from one reading of a set to the next, but not
	 * dense.
	 */
	uint64_t trace;
	uint64_t mount;
};

/* The whole record of any type, as a new object. Slow. */
json_t *entry_to_json(const struct entry *entry);

const char *entry_type_name(const struct entry *entry);

static inline bool entry_is_span_sum(const struct entry *entry)
{
	return entry->type == RECORD_SUM && strcmp(entry->op_name, "span") == 0;
}

/* An op record, or a sum of requests. */
static inline bool entry_has_requests(const struct entry *entry)
{
	return entry->type == RECORD_OP || (entry->type == RECORD_SUM && !entry_is_span_sum(entry));
}

static inline int64_t entry_amount(const struct entry *entry, const char *key)
{
	return json_amount(json_object_get(entry->json, key));
}

/* From its start to its end, and that of its longest request or span. */
static inline int64_t entry_length_ns(const struct entry *entry)
{
	return entry->type == RECORD_SUM ? entry_amount(entry, "length_ns") : entry->dur_ns;
}

static inline int64_t entry_longest_ns(const struct entry *entry)
{
	return entry->type == RECORD_SUM ? MIN(entry_amount(entry, "max_ns"), entry->dur_ns)
					 : entry->dur_ns;
}

/* A span's own record, its slow or timeout record, or its sum. */
static inline bool entry_is_of_span(const struct entry *entry)
{
	return entry->type == RECORD_SPAN ||
	       ((entry->type == RECORD_SLOW || entry->type == RECORD_TIMEOUT ||
		 entry->type == RECORD_SUM) &&
		strcmp(entry->op_name, "span") == 0);
}

/* The kernel sends these by itself, and no caller waits for them. */
static inline bool entry_is_background(const struct entry *entry)
{
	return entry->writeback || entry->op == OP_RELEASE ||
	       (entry->op == OP_RELEASEDIR && entry->via != VIA_SHORTCUT);
}

/* A name on its path does not exist. Through a mount, it is a lookup that finds that out. */
static inline bool entry_misses_name(const struct entry *entry)
{
	if (entry->via == VIA_SHORTCUT)
		return entry->ret == -ENOENT || (entry->ret == -ENOTDIR && entry->op != OP_OPENDIR);
	return entry->ret == -ENOENT && (entry->op == OP_LOOKUP || entry->op == OP_STAT ||
					 entry->op == OP_ACCESS || entry->op == OP_OPEN);
}

static inline enum moves entry_moves(const struct entry *entry)
{
	return entry->op < 0 ? MOVES_NOTHING : op_table[entry->op].moves;
}

static inline uint64_t entry_bytes(const struct entry *entry)
{
	return entry_moves(entry) != MOVES_NOTHING && entry->ret > 0 ? (uint64_t)entry->ret : 0;
}
