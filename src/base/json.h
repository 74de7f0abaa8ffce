/* Shorthands for jansson. The getters take null, and give "" or 0 for what is absent. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/util.h"

#define AUTO_JSON CLEANUP(json_decrefp)

const char *member_text(const json_t *object, const char *key);

static inline int64_t member_integer(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

/* A count or a time, cut to what sums of them cannot overflow with. */
static inline int64_t json_amount(const json_t *value)
{
	return MIN(MAX(json_integer_value(value), 0), INT64_C(1) << 53);
}

static inline double member_number(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

static inline bool member_is_true(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

/* A string for people, whatever bytes TEXT has: see text_printable(). */
json_t *printable_json(const char *text);

/* Sets KEY to a name as a trace has it: with U+FFFD for stray bytes, and then KEY_hex as well. */
void member_set_name(json_t *object, const char *key, const char *name);

/* The bytes of TEXT as a hexadecimal string. */
json_t *hex_json(const char *text);

/* Why jansson refused a text, without the names of its own flags. */
const char *json_objection(const json_error_t *problem);

/* Prints it on standard output, indented. */
void print_json(const json_t *json);
