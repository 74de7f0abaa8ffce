/* Each step takes a position and returns the one after what it read, or null if it gives up. */
#include "analysis/reader/scan.h"

#include <endian.h>

#include "analysis/reader/fields.h"

/* Inlined into an unrolled loop, each row of the table becomes a few constant comparisons. */
#define INLINE static inline __attribute__((always_inline))
/* Without these hints, gcc takes most rows for cold, and calls memcmp() for them. */
#define RARELY(condition) __builtin_expect(!!(condition), 0)
#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))
#define START_OF(type) "{\"type\":\"" type "\","
#define DIGITS_MAX 18 /* so many cannot overflow */

INLINE uint64_t load_word(const char *at)
{
	uint64_t word;

	memcpy(&word, at, sizeof(word));
	return le64toh(word);
}

INLINE const char *scan_literal(const char *at, const char *literal)
{
	return memcmp(at, literal, strlen(literal)) == 0 ? at + strlen(literal) : NULL;
}

/* Flags quotes, backslashes, controls and bytes beyond ASCII. Only the lowest flag is reliable. */
INLINE uint64_t special_bytes(uint64_t word)
{
	uint64_t quotes = (word ^ EACH_BYTE('"')) - EACH_BYTE(1);
	uint64_t backslashes = (word ^ EACH_BYTE('\\')) - EACH_BYTE(1);

	return (quotes | backslashes | (word - EACH_BYTE(' ')) | word) & EACH_BYTE(0x80);
}

/* Copies the string to *OUT with a terminator, and moves *OUT past that. */
INLINE const char *scan_string(const char *at, char **out)
{
	char *to = *out;

	if (RARELY(*at++ != '"'))
		return NULL;
	for (;;) {
		uint64_t special = special_bytes(load_word(at));

		memcpy(to, at, 8);
		if (!special) {
			at += 8;
			to += 8;
			continue;
		}
		at += __builtin_ctzll(special) / 8;
		to += __builtin_ctzll(special) / 8;
		if (!RARELY(*at != '"'))
			break;

		size_t length = (unsigned char)*at < 0x80 ? 0 : text_utf8_length(at, 4);
		if (RARELY(!length))
			return NULL;
		memcpy(to, at, 4);
		at += length;
		to += length;
	}
	*to = '\0';
	*out = to + 1;
	return at + 1;
}

INLINE bool has_eight_digits(uint64_t word)
{
	return !(((word + EACH_BYTE(0x7f - '9')) | (word - EACH_BYTE('0'))) & EACH_BYTE(0x80));
}

/* Joins neighbours into numbers of two digits, then four, then eight. */
INLINE uint64_t eight_digits(uint64_t word)
{
	word -= EACH_BYTE('0');
	word = (word * 10 + (word >> 8)) & UINT64_C(0x00ff00ff00ff00ff);
	word = (word * 100 + (word >> 16)) & UINT64_C(0x0000ffff0000ffff);
	return (word * 10000 + (word >> 32)) & UINT32_MAX;
}

INLINE const char *scan_integer(const char *at, int64_t *number)
{
	bool negative = *at == '-';
	const char *first = at + negative;
	uint64_t value = 0;

	for (at = first; has_eight_digits(load_word(at)); at += 8)
		value = value * 100000000 + eight_digits(load_word(at));
	for (; *at >= '0' && *at <= '9'; at++)
		value = value * 10 + (*at - '0');
	if (RARELY(at == first || at - first > DIGITS_MAX || (*first == '0' && at - first > 1)))
		return NULL;
	*number = negative ? -(int64_t)value : (int64_t)value;
	return at;
}

INLINE const char *scan_boolean(const char *at, bool *value)
{
	*value = *at == 't';
	return *value ? scan_literal(at, "true") : scan_literal(at, "false");
}

INLINE const char *scan_via(const char *at, enum via *via)
{
	const char *end;

#define VIA(id, name) (end = scan_literal(at, "\"" name "\"")) ? VIA_##id:
	*via = VIAS(VIA) VIA_NONE;
#undef VIA
	return end;
}

INLINE const char *scan_type(const char *at, enum record_type *type)
{
	const char *end = scan_literal(at, "\"op\"");

	*type = RECORD_OP;
	if (!RARELY(!end))
		return end;
	end = scan_literal(at, "\"span\"");
	*type = end ? RECORD_SPAN : RECORD_THREAD;
	return end ?: scan_literal(at, "\"thread\"");
}

static const char *skip_scalar(const char *at, char *scratch)
{
	int64_t number;
	bool boolean;

	if (*at == '"')
		return scan_string(at, &scratch);
	if (*at == 't' || *at == 'f')
		return scan_boolean(at, &boolean);
	return scan_integer(at, &number);
}

static const char *skip_value(const char *at, char *scratch)
{
	if (*at != '[')
		return skip_scalar(at, scratch);
	do
		at = skip_scalar(at + 1, scratch);
	while (at && *at == ',');
	return at && *at == ']' ? at + 1 : NULL;
}

static const char *skip_member(const char *at, char *scratch)
{
	char *key = scratch;

	at = scan_string(at, &key);
	return at && *at == ':' ? skip_value(at + 1, scratch) : NULL;
}

INLINE const char *scan_value(const char *at, const struct field *field, struct entry *entry,
			      char **out)
{
	char *text = *out;
	int64_t number;

	switch (field->kind) {
	case FIELD_TYPE:
		return scan_type(at, &entry->type);
	case FIELD_TEXT:
		*(const char **)field_member(field, entry) = text;
		at = scan_string(at, out);
		if (field->offset == offsetof(struct entry, path))
			entry->path_length = *out - text - 1;
		return at;
	case FIELD_INT32:
	case FIELD_INT64:
		at = scan_integer(at, &number);
		return at && field_set_number(field, entry, number) ? at : NULL;
	case FIELD_BOOL:
		return scan_boolean(at, field_member(field, entry));
	case FIELD_VIA:
		return scan_via(at, &entry->via);
	case FIELD_UNUSED:
		return scan_string(at, &text);
	default:
		return NULL;
	}
}

/* Sweeps the table again and again. A sweep that takes nothing stands before an unknown key. */
INLINE const char *scan_members(const char *at, struct entry *entry, char **out)
{
	for (;;) {
		const char *start = at;

#pragma GCC unroll 64
		for (size_t i = 0; i < COUNT_OF(fields); i++) {
			if (memcmp(at, fields[i].prefix, fields[i].prefix_length) != 0)
				continue;
			at = scan_value(at + fields[i].prefix_length, &fields[i], entry, out);
			if (RARELY(!at || *at != ','))
				return at;
			at++;
		}
		if (at != start)
			continue;
		at = skip_member(at, *out);
		if (!at || *at != ',')
			return at;
		at++;
	}
}

static int find_op(struct scanner *scanner, const char *name)
{
	uint64_t word = load_word(name);
	uint64_t zeros = (word - EACH_BYTE(1)) & ~word & EACH_BYTE(0x80);

	if (!zeros || !*name)
		return op_from_name(name, strlen(name));
	word &= zeros ^ (zeros - 1);

	size_t slot = word * UINT64_C(0x9e3779b97f4a7c15) >> 56;
	if (scanner->recent[slot].name != word) {
		scanner->recent[slot].name = word;
		scanner->recent[slot].op = op_from_name(name, strlen(name));
	}
	return scanner->recent[slot].op;
}

bool scan_line_into(struct scanner *scanner, const char *line, size_t length, struct entry *entry,
		    char **strings)
{
	char *out = *strings;

	if (length < 2 || length > SCAN_LINE_MAX || line[0] != '{' || line[length - 1] != '}')
		return false;

	*entry = blank_entry;
	if (scan_members(line + 1, entry, &out) != line + length - 1)
		return false;
	if (!entry_is_scanned(entry) || entry->ts_us == ENTRY_ABSENT)
		return false;
	*strings = out;
	if (!entry->op_name)
		return entry->type != RECORD_OP;
	entry->op = find_op(scanner, entry->op_name);
	return true;
}

bool scan_line(struct scanner *scanner, const char *line, size_t length, struct entry *entry)
{
	return scan_line_into(scanner, line, length, entry, &(char *){scanner->strings});
}

INLINE bool starts_with(const char *line, size_t length, const char *start)
{
	return length >= strlen(start) && scan_literal(line, start);
}

enum skim skim_line(const char *line, size_t length)
{
	bool is_op = starts_with(line, length, START_OF("op"));

	if (!is_op && !starts_with(line, length, START_OF("span")) &&
	    !starts_with(line, length, START_OF("thread")))
		return SKIM_KEEP;
	if (memchr(line + 1, '{', length - 1))
		return SKIM_KEEP;
	return is_op ? SKIM_OP : SKIM_OTHER;
}
