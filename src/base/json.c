#include "base/json.h"

#include <stdio.h>

#include "base/text.h"

#define REPLACEMENT "\xef\xbf\xbd"

const char *member_text(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

json_t *printable_json(const char *text)
{
	size_t size = 4 * strlen(text) + 8;
	AUTO_FREE char *buffer = malloc(size);

	return buffer ? json_string(text_printable(buffer, size, text)) : NULL;
}

json_t *hex_json(const char *text)
{
	size_t length = strlen(text);
	AUTO_FREE char *hex = calloc(2 * length + 1, 1);

	for (size_t i = 0; hex && i < length; i++)
		snprintf(hex + 2 * i, 3, "%02x", (unsigned char)text[i]);
	return json_string(hex);
}

void member_set_name(json_t *object, const char *key, const char *name)
{
	if (json_object_set_new(object, key, json_string(name)) == 0)
		return;

	size_t left = strlen(name);
	AUTO_FREE char *mended = calloc(3 * left + 1, 1);
	char *out = mended;
	for (const char *at = name; mended && left > 0;) {
		size_t length = text_utf8_length(at, left);

		out = length ? mempcpy(out, at, length) : stpcpy(out, REPLACEMENT);
		at += MAX(length, 1);
		left -= MAX(length, 1);
	}

	char hex_key[64];
	snprintf(hex_key, sizeof(hex_key), "%s_hex", key);
	json_object_set_new(object, key, json_string(mended));
	json_object_set_new(object, hex_key, hex_json(name));
}

const char *json_objection(const json_error_t *problem)
{
	enum json_error_code code = json_error_code(problem);

	if (code == json_error_null_character || code == json_error_null_byte_in_key)
		return "a string has a NUL character (\\u0000)";
	return problem->text;
}

void print_json(const json_t *json)
{
	json_dumpf(json, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
	putchar('\n');
}
