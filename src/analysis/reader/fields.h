/* The keys that an entry has members for. The scanner, the decoder and the CSV use them. */
#pragma once

#include <stddef.h>

#include "analysis/reader/entry.h"
#include "base/text.h"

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

#define ROW(type, kind, absent, least, most, key, member)                                          \
	{                                                                                          \
		key,                                                                               \
		"\"" key "\":",                                                                    \
		sizeof(key) + 2,                                                                   \
		FIELD_##kind,                                                                      \
		offsetof(struct entry, member),                                                    \
		least,                                                                             \
		most},
#define ROW_UNUSED(key, member) ROW(, UNUSED, 0, 0, 0, key, member)

/* In the order in which flowfs writes them, which lets the scanner take a line in one sweep. */
/* clang-format off */
static const struct field fields[] = {
	ROW(, TYPE, 0, 0, 0, "type", type)
#define KEY(...)
#define KEPT(key, form, when, value, member, kind) KEPT_##kind(ROW, #key, member)
#include "analysis/reader/kept.def"
#undef KEPT
	ROW(, HEX, 0, 0, 0, "path_hex", path)
	ROW(, HEX, 0, 0, 0, "new_path_hex", new_path)
};
/* clang-format on */
#undef ROW_UNUSED
#undef ROW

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
	for (enum via via = VIA_NONE + 1; via_name(via); via++)
		if (text_equals(name, length, via_name(via)))
			return via;
	return VIA_NONE;
}

/* What a record starts from. An impossible time and type show that their keys are missing. */
static const struct entry blank_entry = {
	.type = ENTRY_TYPE_COUNT,
	.op = ENTRY_ABSENT,
	.count = 1,
#define BLANK(type, kind, absent, least, most, member) .member = (absent),
#define BLANK_UNUSED(member)
#define KEPT(key, form, when, value, member, kind) KEPT_##kind(BLANK, member)
#include "analysis/reader/kept.def"
#undef KEPT
#undef KEY
};

static inline bool entry_is_request(const struct entry *entry)
{
	return entry->type == RECORD_OP || entry->type == RECORD_SLOW ||
	       entry->type == RECORD_TIMEOUT || entry->type == RECORD_LATE ||
	       entry->type == RECORD_SUM;
}

/* Of a type that the scanner takes. */
static inline bool entry_is_scanned(const struct entry *entry)
{
	return entry->type == RECORD_OP || entry->type == RECORD_SPAN ||
	       entry->type == RECORD_THREAD;
}
