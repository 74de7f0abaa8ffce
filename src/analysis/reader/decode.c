#include "analysis/reader/decode.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "analysis/reader/fields.h"
#include "base/json.h"

static const char *const type_names[ENTRY_TYPE_COUNT] = {
	[RECORD_HEADER] = "header",   [RECORD_PROCESS] = "process",    [RECORD_OP] = "op",
	[RECORD_SLOW] = "slow",       [RECORD_TIMEOUT] = "timeout",    [RECORD_LATE] = "late",
	[RECORD_MARK] = "mark",       [RECORD_DROPPED] = "dropped",    [RECORD_FOOTER] = "footer",
	[RECORD_BLOCKED] = "blocked", [RECORD_SPAN] = "span",          [RECORD_LINK] = "link",
	[RECORD_THREAD] = "thread",   [RECORD_FAULT] = "fault",        [RECORD_COUNTER] = "counter",
	[ENTRY_UNSEEN] = "unseen",    [ENTRY_FUNCTIONS] = "functions", [ENTRY_LAYOUT] = "layout",
	[RECORD_SUM] = "sum",         [ENTRY_SPREAD] = "spread",
};

const char *entry_type_name(const struct entry *entry)
{
	return type_names[entry->type];
}

static enum record_type type_from_name(const char *name)
{
	enum record_type type = 0;

	while (type < ENTRY_TYPE_COUNT && strcmp(name, type_names[type]) != 0)
		type++;
	return type;
}

/* An unknown type is passed over in silence, which a mangled "Op" or "op " must not be. */
static bool resembles_type(const char *name)
{
	char letters[16] = "";
	size_t length = 0;

	for (; *name && length < sizeof(letters) - 1; name++)
		if (isalnum((unsigned char)*name))
			letters[length++] = (char)tolower((unsigned char)*name);
	return length == 0 || type_from_name(letters) != ENTRY_TYPE_COUNT;
}

/* Those who look into a record's object expect 44 where a tool has made it 44.0. */
static void restore_integers(json_t *record)
{
	for (void *at = json_object_iter(record); at; at = json_object_iter_next(record, at)) {
		const json_t *value = json_object_iter_value(at);
		double real = json_real_value(value);

		if (json_is_real(value) && real == floor(real) && fabs(real) < 0x1p63)
			json_object_iter_set_new(record, at, json_integer((json_int_t)real));
	}
}

/* Tools that keep numbers as doubles write 4096.0, and round the largest offsets up to 2^63. */
static bool decode_number(const json_t *value, const struct field *field, struct entry *entry)
{
	double real = json_real_value(value);

	if (json_is_integer(value))
		return field_set_number(field, entry, json_integer_value(value));
	if (!json_is_real(value) || real != floor(real) || real < -0x1p63)
		return false;
	return field_set_number(field, entry, real >= 0x1p63 ? INT64_MAX : (int64_t)real);
}

/* Null unless HEX spells a name. */
static char *bytes_from_hex(const char *hex)
{
	size_t length = strlen(hex) / 2;

	if (strspn(hex, "0123456789abcdefABCDEF") != 2 * length || hex[2 * length])
		return NULL;

	char *bytes = calloc(1, length + 1);
	for (size_t i = 0; bytes && i < length; i++) {
		bytes[i] = (char)strtol((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
		if (!bytes[i]) {
			free(bytes);
			return NULL;
		}
	}
	return bytes;
}

static bool decode_field(struct decoder *decoder, const struct field *field, const json_t *value,
			 struct entry *entry)
{
	const char *text = json_string_value(value);
	void *member = field_member(field, entry);
	char **exact = &decoder->exact[member == &entry->new_path];

	switch (field->kind) {
	case FIELD_TEXT:
		*(const char **)member = text;
		return text;
	case FIELD_HEX:
		*exact = text ? bytes_from_hex(text) : NULL;
		*(const char **)member = *exact;
		return *exact;
	case FIELD_INT32:
	case FIELD_INT64:
		return decode_number(value, field, entry);
	case FIELD_BOOL:
		*(bool *)member = json_is_true(value);
		return json_is_boolean(value);
	case FIELD_VIA:
		entry->via = text ? via_from_name(text, strlen(text)) : VIA_NONE;
		return text;
	default:
		return true;
	}
}

static int decode_sum(struct decoder *decoder, struct entry *entry, struct error *why)
{
	const char *directory = json_string_value(json_object_get(decoder->json, "directory"));
	AUTO_FREE char *exact = bytes_from_hex(member_text(decoder->json, "directory_hex"));

	entry->json = decoder->json;
	entry->count = entry_amount(entry, "count");
	if (entry->count == 0)
		return error_set(why, -EBADMSG, "\"count\" is missing");
	if (entry_is_span_sum(entry)) {
		entry->call_bytes = entry_amount(entry, "bytes");
		return 0;
	}
	if (entry->ret >= 0)
		entry->ret = MAX(member_integer(entry->json, "bytes"), 0);
	if (!directory || entry->path)
		return 0;
	directory = exact && *exact ? exact : directory;
	if (asprintf(&decoder->exact[0], "%s/*", strcmp(directory, "/") == 0 ? "" : directory) <
	    0) {
		decoder->exact[0] = NULL;
		return error_set(why, -ENOMEM, "out of memory");
	}
	entry->path = decoder->exact[0];
	return 0;
}

static int decode_fields(struct decoder *decoder, struct entry *entry, struct error *why)
{
	for (size_t i = 0; i < COUNT_OF(fields); i++) {
		const json_t *value = json_object_get(decoder->json, fields[i].key);

		if (value && !json_is_null(value) &&
		    !decode_field(decoder, &fields[i], value, entry))
			return error_set(why, -EBADMSG, "\"%s\" has a wrong value", fields[i].key);
	}
	if (entry_is_request(entry) && !entry->op_name)
		return error_set(why, -EBADMSG, "\"op\" is missing");
	if (entry_is_request(entry) && entry->ts_us == ENTRY_ABSENT)
		return error_set(why, -EBADMSG, "\"ts_us\" is missing");

	if (entry->type == ENTRY_SPREAD && (!entry->op_name || entry->ts_us == ENTRY_ABSENT))
		return error_set(why, -EBADMSG, "\"op\" or \"ts_us\" is missing");

	int r = entry->type == RECORD_SUM ? decode_sum(decoder, entry, why) : 0;
	if (r < 0)
		return r;
	if (entry->op_name)
		entry->op = op_from_name(entry->op_name, strlen(entry->op_name));
	entry->path_length = entry->path ? strlen(entry->path) : 0;
	entry->json = entry_is_scanned(entry) ? NULL : decoder->json;
	return 0;
}

int decode_line(struct decoder *decoder, const char *line, size_t length, struct entry *entry,
		struct error *why)
{
	json_error_t problem;

	decoder_clear(decoder);
	*entry = blank_entry;
	decoder->json = json_loadb(line, length, 0, &problem);
	if (!decoder->json && json_error_code(&problem) == json_error_numeric_overflow)
		decoder->json = json_loadb(line, length, JSON_DECODE_INT_AS_REAL, &problem);
	if (!decoder->json)
		return error_set(why, -EBADMSG, "%s", json_objection(&problem));

	const char *type = member_text(decoder->json, "type");
	if (!*type)
		return error_set(why, -EBADMSG, "\"type\" is missing");
	entry->type = type_from_name(type);
	if (entry->type == ENTRY_TYPE_COUNT)
		return resembles_type(type) ? error_set(why, -EBADMSG, "\"type\" is misspelt") : 0;
	restore_integers(decoder->json);
	return decode_fields(decoder, entry, why);
}

void decoder_clear(struct decoder *decoder)
{
	json_decref(decoder->json);
	free(decoder->exact[0]);
	free(decoder->exact[1]);
	*decoder = (struct decoder){0};
}

void shift_times(json_t *record, int64_t shift_us)
{
	static const char *const keys[] = {"ts_us", "realtime_us"};

	for (size_t i = 0; i < COUNT_OF(keys); i++) {
		int64_t us = member_integer(record, keys[i]);

		if (us > 0 && us <= FIELD_EXACT_MAX)
			json_integer_set(json_object_get(record, keys[i]), us + shift_us);
	}
}

json_t *entry_to_json(const struct entry *entry)
{
	json_t *record = json_loadb(entry->line, entry->line_length, JSON_ALLOW_NUL, NULL);

	restore_integers(record);
	shift_times(record, entry->shift_us);
	return record;
}
