#include "analysis/check/check_functions.h"

#include "base/json.h"
#include "base/text.h"

struct function {
	json_t *object; /* the first file that has it, or null */
	const struct span_name *calls;
};

void functions_init(struct functions *functions)
{
	span_sums_init(&functions->spans);
	functions->known = INTERN_OF(struct function);
}

void functions_free(struct functions *functions)
{
	for (size_t i = 0; i < functions->known.count; i++)
		json_decref(((struct function *)intern_at(&functions->known, i))->object);
	intern_free(&functions->known);
	span_sums_free(&functions->spans);
}

static struct function *function_of(struct functions *functions, const json_t *name)
{
	return intern_get(&functions->known, json_string_value(name), json_string_length(name));
}

int functions_add(struct functions *functions, const struct entry *entry)
{
	const json_t *name;
	size_t i;

	if (entry->type != ENTRY_FUNCTIONS)
		return span_sums_add(&functions->spans, entry, NULL);
	json_array_foreach(json_object_get(entry->json, "names"), i, name) {
		if (!json_is_string(name))
			continue;

		struct function *function = function_of(functions, name);
		if (!function)
			return -ENOMEM;
		if (!function->object)
			function->object = json_incref(json_object_get(entry->json, "object"));
	}
	return 0;
}

static json_t *function_json(const char *name, const struct function *function)
{
	const struct span_name *calls = function->calls ?: &(struct span_name){0};
	json_t *item = json_pack("{s:s,s:I}", "function", name, "calls", (json_int_t)calls->count);

	if (json_is_string(function->object))
		json_object_set(item, "object", function->object);
	json_object_update_new(item, span_totals_json(&calls->totals));
	return item;
}

static void correct_guess(struct functions *functions, json_t *row)
{
	const char *name = member_text(row, "function");
	const struct function *function = intern_find(&functions->known, name, strlen(name));
	AUTO_JSON json_t *facts = function ? function_json(name, function) : NULL;

	if (!facts)
		return;
	json_object_set(row, "calls", json_object_get(facts, "calls"));
	json_object_set(row, "count", json_object_get(facts, "requests"));
	json_object_set_new(row, "exercised", json_boolean(function->calls));
}

static int by_name(const void *left, const void *right)
{
	return strcmp(*(const char *const *)left, *(const char *const *)right);
}

int functions_report(struct functions *functions, json_t *verdict)
{
	struct intern *known = &functions->known;
	json_t *list = json_array(), *row;
	size_t i;

	if (json_object_set_new(verdict, "functions", list) < 0 ||
	    span_sums_finish(&functions->spans) < 0)
		return -ENOMEM;
	for (i = 0; i < functions->spans.names.count; i++) {
		const struct span_name *calls = intern_at(&functions->spans.names, i);

		if (span_name_kind(&functions->spans, calls) != SPAN_FUNCTION)
			continue;

		struct function *function = function_of(functions, calls->name);
		if (!function)
			return -ENOMEM;
		function->calls = calls;
	}

	AUTO_FREE const char **names = calloc(known->count + 1, sizeof(*names));
	if (!names)
		return -ENOMEM;
	for (i = 0; i < known->count; i++)
		names[i] = intern_key(known, intern_at(known, i), NULL);
	qsort(names, known->count, sizeof(*names), by_name);
	for (i = 0; i < known->count; i++)
		json_array_append_new(list, function_json(names[i], intern_find(known, names[i],
										strlen(names[i]))));
	json_array_foreach(json_object_get(verdict, "ior_posix"), i, row)
		correct_guess(functions, row);
	return 0;
}

static void print_never_called(FILE *out, const json_t *list)
{
	const char *lead = "  never called: ";
	char line[4 * SPAN_NAME_MAX + WIDTH] = "";
	const json_t *row;
	size_t i;

	json_array_foreach(list, i, row) {
		const char *name = member_text(row, "function");

		if (member_integer(row, "calls") > 0)
			continue;
		if (*line && strlen(lead) + strlen(line) + strlen(name) + 3 > WIDTH) {
			words_wrap(out, lead, "%s,", line);
			lead = "                ";
			*line = '\0';
		}
		text_append(line, sizeof(line), "%s%s", *line ? ", " : "", name);
	}
	words_wrap(out, lead, "%s", line);
}

void functions_print(FILE *out, const json_t *verdict)
{
	const json_t *list = json_object_get(verdict, "functions"), *row;
	size_t called = 0, i;

	if (json_array_size(list) == 0)
		return;
	json_array_foreach(list, i, row)
		called += member_integer(row, "calls") > 0;
	fprintf(out, "\nFunctions: %zu of %zu called\n  %-45s %10s %10s %10s\n", called,
		json_array_size(list), "function", "calls", "requests", "bytes");
	json_array_foreach(list, i, row)
		if (member_integer(row, "calls") > 0)
			words_row(out, "  %s %10lld %10lld %10s",
				  words_fit(member_text(row, "function"), 45, true).text,
				  (long long)member_integer(row, "calls"),
				  (long long)member_integer(row, "requests"),
				  member_integer(row, "bytes")
					  ? units_size(member_integer(row, "bytes")).text
					  : "");
	print_never_called(out, list);
}
