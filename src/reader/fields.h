/* The keys that an entry has members for. The scanner and the decoder both work from this table. */
#pragma once

#include <stddef.h>

#include "base/text.h"
#include "reader/entry.h"

enum field_kind {
	FIELD_TEXT,
	FIELD_INT32,
	FIELD_INT64,
	FIELD_BOOL,
	FIELD_TYPE,
	FIELD_VIA,
	FIELD_UNUSED, /* listed only because skipping a known key is faster */
	FIELD_HEX,    /* the exact bytes of the text member at the same offset */
};

struct field {
	const char *key;
	const char *prefix; /* the key, its quotes and the colon */
	size_t prefix_length;
	enum field_kind kind;
	size_t offset;
	int64_t least;
	int64_t most;
};

#define FIELD_EXACT_MAX (INT64_C(1) << 53)
#define FIELD(key, kind, member, least, most)                                                      \
	{                                                                                          \
		key, "\"" key "\":", sizeof(key) + 2, FIELD_##kind,                                \
			offsetof(struct entry, member), least, most                                \
	}

/* In the order in which flowfs writes them, which lets the scanner take a line in one sweep. */
static const struct field fields[] = {
	FIELD("type", TYPE, type, 0, 0),
	FIELD("op", TEXT, op_name, 0, 0),
	FIELD("cat", UNUSED, op, 0, 0),
	FIELD("flow", INT64, flow, 0, INT64_MAX),
	FIELD("open_flow", INT64, open_flow, 0, INT64_MAX),
	FIELD("ts_us", INT64, ts_us, 0, FIELD_EXACT_MAX),
	FIELD("dur_ns", INT64, dur_ns, 0, FIELD_EXACT_MAX),
	FIELD("io_ns", INT64, io_ns, 0, FIELD_EXACT_MAX),
	FIELD("cpu_ns", INT64, cpu_ns, 0, FIELD_EXACT_MAX),
	FIELD("host", TEXT, host, 0, 0),
	FIELD("pid", INT32, pid, 0, INT32_MAX),
	FIELD("tid", INT32, tid, 0, INT32_MAX),
	FIELD("rank", INT32, rank, NO_RANK, INT32_MAX),
	FIELD("path", TEXT, path, 0, 0),
	FIELD("new_path", TEXT, new_path, 0, 0),
	FIELD("offset", INT64, offset, INT64_MIN, INT64_MAX),
	FIELD("size", INT64, size, 0, INT64_MAX),
	FIELD("flags", TEXT, flags, 0, 0),
	FIELD("mode", UNUSED, op, 0, 0),
	FIELD("datasync", BOOL, datasync, 0, 0),
	FIELD("wait", BOOL, wait, 0, 0),
	FIELD("deleted", BOOL, deleted, 0, 0),
	FIELD("writeback", BOOL, writeback, 0, 0),
	FIELD("injected", BOOL, injected, 0, 0),
	FIELD("ret", INT64, ret, INT32_MIN, INT64_MAX),
	FIELD("error", TEXT, error, 0, 0),
	FIELD("via", VIA, via, 0, 0),
	FIELD("blocked_by", INT64, blocked_by, 0, INT64_MAX),
	FIELD("path_hex", HEX, path, 0, 0),
	FIELD("new_path_hex", HEX, new_path, 0, 0),
};

static inline void *field_member(const struct field *field, struct entry *entry)
{
	return (char *)entry + field->offset;
}

/* False if the field cannot have that value. */
static inline bool field_set_number(const struct field *field, struct entry *entry, int64_t number)
{
	if (field->kind == FIELD_INT32)
		*(int32_t *)field_member(field, entry) = (int32_t)number;
	else
		*(int64_t *)field_member(field, entry) = number;
	return number >= field->least && number <= field->most;
}

static inline enum via via_from_name(const char *name, size_t length)
{
	if (text_equals(name, length, "uring"))
		return VIA_URING;
	return text_equals(name, length, "syscall") ? VIA_SYSCALL : VIA_NONE;
}

/* What a record starts from. An impossible time and type show that their keys are missing. */
static const struct entry blank_entry = {
	.type = RECORD_TYPE_COUNT,
	.op = ENTRY_ABSENT,
	.ts_us = ENTRY_ABSENT,
	.rank = ENTRY_ABSENT,
	.offset = ENTRY_ABSENT,
	.size = ENTRY_ABSENT,
	.cpu_ns = ENTRY_ABSENT,
};

static inline bool entry_is_request(const struct entry *entry)
{
	return entry->type == RECORD_OP || entry->type == RECORD_SLOW ||
	       entry->type == RECORD_TIMEOUT || entry->type == RECORD_LATE;
}
