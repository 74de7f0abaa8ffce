#include "analysis/reader/partial.h"

#include <stdarg.h>
#include <string.h>

#include "base/json.h"
#include "base/words.h"

#define MOST_SENTENCES 12
#define MORE "More is missing than is listed here."

static const char *const kind_names[] = {"time", "callers", "ops", "paths", "thinned", "unseen"};

static bool has_text(const json_t *list, const char *text)
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (strcmp(json_string_value(json_array_get(list, i)) ?: "", text) == 0)
			return true;
	return false;
}

static void add_once(json_t *list, const char *text)
{
	if (!has_text(list, text))
		json_array_append_new(list, json_string(text));
}

int partial_begin(json_t *report)
{
	json_t *unseen = json_object_get(report, "unseen_text");

	return json_object_update_new(report, json_pack("{s:[O*],s:[s*]}", "partial", unseen,
							"partial_kinds", unseen ? "unseen" : NULL))
		       ? -ENOMEM
		       : 0;
}

void partial_add(json_t *report, unsigned kinds, const char *format, ...)
{
	json_t *sentences = json_object_get(report, "partial");
	char text[KIB];
	va_list arguments;

	for (size_t i = 0; i < COUNT_OF(kind_names); i++)
		if (kinds & 1U << i)
			add_once(json_object_get(report, "partial_kinds"), kind_names[i]);
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);

	AUTO_JSON json_t *printable = printable_json(text);
	const char *sentence = json_string_value(printable) ?: MORE;
	if (!has_text(sentences, sentence))
		add_once(sentences, json_array_size(sentences) < MOST_SENTENCES ? sentence : MORE);
}

bool partial_lacks(const json_t *report, unsigned kinds)
{
	for (size_t i = 0; i < COUNT_OF(kind_names); i++)
		if (kinds & 1U << i &&
		    has_text(json_object_get(report, "partial_kinds"), kind_names[i]))
			return true;
	return false;
}

void partial_print(FILE *out, const json_t *report)
{
	const json_t *sentence;
	size_t i;

	json_array_foreach(json_object_get(report, "partial"), i, sentence)
		words_wrap(out,
			   json_equal(sentence, json_object_get(report, "unseen_text"))
				   ? "Unseen: "
				   : "Partial: ",
			   "%s", json_string_value(sentence));
}
