/* Makes the report small and harmless enough to stand in a page. */
#include "analysis/page_parts.h"
#include "base/text.h"

/* The end of a path tells more than its start. */
#define TEXT_HEAD 200
#define TEXT_TAIL 400

static const char *character_start(const char *at)
{
	while ((*at & 0xc0) == 0x80)
		at++;
	return at;
}

json_t *page_text(const char *text)
{
	AUTO_JSON json_t *whole = printable_json(text);
	size_t length = json_string_length(whole);

	if (length <= TEXT_HEAD + TEXT_TAIL)
		return json_incref(whole);

	text = json_string_value(whole);
	return json_sprintf("%.*s…%s", (int)(character_start(text + TEXT_HEAD) - text), text,
			    character_start(text + length - TEXT_TAIL));
}

ssize_t page_print_json(FILE *out, const json_t *value)
{
	static const char escaped[] = "\\u003c";
	AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
	ssize_t size = 0;

	if (!text)
		return -ENOMEM;
	for (const char *at = text; *at; at++) {
		size_t length = *at == '<' ? sizeof(escaped) - 1 : 1;

		size += (ssize_t)length;
		if (out)
			fwrite(*at == '<' ? escaped : at, 1, length, out);
	}
	return size;
}

/* NOLINTNEXTLINE(misc-no-recursion): jansson limits the depth of what it parses. */
static json_t *shortened(json_t *value)
{
	if (json_is_string(value))
		return page_text(json_string_value(value));
	if (!json_is_array(value) && !json_is_object(value))
		return json_incref(value);

	json_t *copy = json_is_array(value) ? json_array() : json_object();
	const char *key;
	json_t *member;

	for (size_t i = 0; i < json_array_size(value); i++)
		json_array_append_new(copy, shortened(json_array_get(value, i)));
	json_object_foreach(value, key, member)
		json_object_set_new(copy, key, shortened(member));
	return copy;
}

/* Null if it does not fit in *ROOM, which it otherwise takes from. */
static json_t *fit_value(json_t *value, size_t *room)
{
	AUTO_JSON json_t *copy = shortened(value);
	ssize_t size = page_print_json(NULL, copy);

	if (size < 0 || (size_t)size >= *room)
		return NULL;
	*room -= (size_t)size + 1;
	return json_incref(copy);
}

static json_t *fit_list(const json_t *list, size_t *room)
{
	json_t *start = json_array();

	for (size_t i = 0; i < json_array_size(list); i++)
		if (json_array_append_new(start, fit_value(json_array_get(list, i), room)) < 0)
			break;
	return start;
}

json_t *page_fit_report(const json_t *report, size_t room)
{
	json_t *fitted = json_object();
	json_t *totals = json_object();
	size_t shares = 1; /* one for the numbers, the keys and the totals */
	const char *key;
	json_t *member;

	json_object_foreach((json_t *)report, key, member)
		shares += json_is_array(member) || json_is_object(member);

	json_object_foreach((json_t *)report, key, member) {
		size_t share = room / shares;

		if (json_is_array(member)) {
			json_object_set_new(fitted, key, fit_list(member, &share));
			json_object_set_new(totals, key,
					    json_integer((json_int_t)json_array_size(member)));
		} else {
			json_object_set_new(fitted, key, fit_value(member, &share));
		}
	}
	json_object_set_new(fitted, "totals", totals);
	return fitted;
}
