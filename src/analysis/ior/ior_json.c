/*
 * IOR prints its JSON piece by piece, and no release gets it right: 3.3 wraps each repetition in a
 * list, 4.0 with -v closes a list twice, names are not escaped, and on standard output its log runs
 * through it all. Its keys and braces can be trusted. So commas and square brackets count for
 * nothing: a list holds the objects that follow it, up to the next key or closing brace.
 */
#include "analysis/ior/ior_json.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/json.h"

#define DEPTH_MAX 16
#define BLANK " \t\r\n"
#define ENVIRONMENT_START "STARTING ENVIRON LOOP"
#define ENVIRONMENT_END "ENDING ENVIRON LOOP"

struct ior_reader {
	const char *at;
	const char *end;
	const char *problem;
	size_t depth;
	struct open_value {
		json_t *value;
		json_t *key; /* in the level above; null in a list */
	} open[DEPTH_MAX];
};

static bool starts_with(const char *text, const char *word)
{
	return strncmp(text, word, strlen(word)) == 0;
}

static json_t *innermost(const struct ior_reader *reader)
{
	return reader->open[reader->depth - 1].value;
}

static void begin(struct ior_reader *reader, json_t *key, json_t *value)
{
	if (reader->depth < DEPTH_MAX) {
		reader->open[reader->depth++] = (struct open_value){value, json_incref(key)};
		reader->at++;
	} else {
		reader->problem = "it is nested too deeply";
		json_decref(value);
	}
}

static void end_level(struct ior_reader *reader, bool keep)
{
	struct open_value *level = &reader->open[--reader->depth];

	if (keep && level->key)
		json_object_set(innermost(reader), json_string_value(level->key), level->value);
	else if (keep)
		json_array_append(innermost(reader), level->value);
	json_decref(level->key);
	json_decref(level->value);
}

static void end_list(struct ior_reader *reader)
{
	if (json_is_array(innermost(reader)))
		end_level(reader, true);
}

static void skip_log(struct ior_reader *reader)
{
	/* A shell's exported functions have braces of their own. */
	if (starts_with(reader->at, ENVIRONMENT_START))
		reader->at = strstr(reader->at, ENVIRONMENT_END) ?: reader->end;
	reader->at = strchrnul(reader->at, '\n');
}

/* Null, with nothing taken, unless a string, number or word of JSON is next. */
static json_t *take_scalar(struct ior_reader *reader)
{
	json_error_t problem;
	json_t *value = json_loadb(reader->at, (size_t)(reader->end - reader->at),
				   JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &problem);

	if (value)
		reader->at += problem.position;
	else if (json_error_code(&problem) == json_error_null_character)
		reader->problem = json_objection(&problem);
	return value;
}

/* A division by zero, as printf shows it. 4.0 puts some in quotes. */
static size_t non_number_length(const char *text)
{
	size_t quotes = *text == '"', lead = quotes + (text[quotes] == '-');

	if (!starts_with(text + lead, "nan") && !starts_with(text + lead, "inf"))
		return 0;
	return quotes && text[lead + 3] != '"' ? 0 : lead + 3 + quotes;
}

static json_t *take_value(struct ior_reader *reader, bool is_figure)
{
	const char *start = reader->at;
	size_t length = is_figure || *start != '"' ? non_number_length(start) : 0;

	if (length) {
		reader->at += length;
		return json_integer(0);
	}

	json_t *value = take_scalar(reader);
	if (json_is_number(value) && strchr(",.' _", *reader->at) && *reader->at &&
	    isdigit((unsigned char)reader->at[1]))
		reader->problem = "this number is not as IOR writes it";
	/* Tools that keep numbers as doubles write 2.0. */
	if (json_is_real(value) && fabs(json_real_value(value)) < 0x1p53 &&
	    json_real_value(value) == floor(json_real_value(value))) {
		AUTO_JSON json_t *real = value;

		return json_integer((json_int_t)json_real_value(real));
	}
	if (value || reader->problem)
		return value;

	/* A name with a backslash or a tab in it. */
	const char *line_end = strchrnul(start, '\n');
	const char *quote = *start == '"' ? memrchr(start, '"', (size_t)(line_end - start)) : NULL;
	if (quote && quote > start) {
		reader->at = quote + 1;
		return json_stringn(start + 1, (size_t)(quote - start - 1));
	}
	if (!*line_end && !strchr(start, '}'))
		reader->at = line_end;
	else
		reader->problem = "a value is missing, or is neither a number nor in quotes";
	return NULL;
}

static void take_member(struct ior_reader *reader)
{
	AUTO_JSON json_t *key = take_scalar(reader);
	const char *colon = reader->at + strspn(reader->at, " \t");

	if (reader->problem)
		return;
	if (!key || *colon != ':') {
		skip_log(reader);
		return;
	}

	const char *name = json_string_value(key);
	end_list(reader);
	reader->at = colon + 1 + strspn(colon + 1, BLANK);
	if (*reader->at == '{' || *reader->at == '[')
		begin(reader, key, *reader->at == '{' ? json_object() : json_array());
	else
		json_object_set_new(innermost(reader), name,
				    take_value(reader, strcmp(name, "bwMiB") == 0));
}

/* Returns whether the outermost object has ended. */
static bool take_next(struct ior_reader *reader)
{
	if (strchr(BLANK ",[]", *reader->at)) {
		reader->at++;
	} else if (*reader->at == '"') {
		take_member(reader);
	} else if (*reader->at == '{' && json_is_array(innermost(reader))) {
		begin(reader, NULL, json_object());
	} else if (*reader->at == '{') {
		reader->problem = "an object begins before the last has ended";
	} else if (*reader->at == '}') {
		reader->at++;
		end_list(reader);
		if (reader->depth == 1)
			return true;
		end_level(reader, true);
	} else {
		skip_log(reader);
	}
	return false;
}

struct ior_json ior_json_read(const char *text)
{
	struct ior_reader reader = {.at = text, .end = text + strlen(text)};
	bool whole = false;

	begin(&reader, NULL, json_object());
	while (!whole && !reader.problem && *reader.at)
		whole = take_next(&reader);
	while (reader.depth > 1)
		end_level(&reader, json_is_array(innermost(&reader)) ||
					   json_object_get(innermost(&reader), "Parameters"));

	AUTO_JSON json_t *root = innermost(&reader);
	return (struct ior_json){reader.problem ? NULL : json_incref(root), !whole, reader.at,
				 reader.problem};
}
