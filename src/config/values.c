/* The kinds of value that options take. */
#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <strings.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "config/options.h"

/* In nanoseconds this stays below 2^53, as the integers of a trace must. */
#define LONGEST_DAYS 100
#define LONGEST_NS (NS_PER_S * 86400 * LONGEST_DAYS)

#define EXPLAIN(why, ...) text_append((why)->text, sizeof((why)->text), __VA_ARGS__)

static bool is_word(const char *text, const char *word)
{
	size_t length = text_trim(&text, strlen(text));

	return strlen(word) == length && strncasecmp(text, word, length) == 0;
}

static int find_word(const char *const *words, const char *text)
{
	for (int i = 0; words[i]; i++)
		if (is_word(text, words[i]))
			return i;
	return -1;
}

/* Steps through a list split by commas or spaces. Returns the item's length, or 0 at the end. */
static size_t next_item(const char **item, size_t previous_length)
{
	*item += previous_length;
	*item += strspn(*item, ", \t\r\n");
	return strcspn(*item, ", \t\r\n");
}

static int parse_switch(const struct option_row *row, void *field, const char *text,
			struct error *why)
{
	static const char *const words[] = {"0",   "1",   "false", "true", "no",
					    "yes", "off", "on",    NULL};
	int index = find_word(words, text);

	(void)row;
	if (index < 0)
		return error_set(why, -EINVAL, "use true or false (or 1, 0, yes, no, on, off)");
	*(bool *)field = index % 2;
	return 0;
}

static json_t *show_switch(const struct option_row *row, const void *field)
{
	(void)row;
	return json_boolean(*(const bool *)field);
}

static int replace_string(char **field, const char *text, struct error *why)
{
	char *copy = strdup(text);
	if (!copy)
		return error_set(why, -ENOMEM, "out of memory");
	free(*field);
	*field = copy;
	return 0;
}

static int parse_path(const struct option_row *row, void *field, const char *text,
		      struct error *why)
{
	(void)row;
	if (!*text || strlen(text) >= PATH_MAX)
		return error_set(why, -EINVAL, "use a path of 1 to %d bytes", PATH_MAX - 1);
	return replace_string(field, text, why);
}

static int parse_trace_path(const struct option_row *row, void *field, const char *text,
			    struct error *why)
{
	for (const char *c = strchr(text, '%'); c; c = strchr(c + 2, '%'))
		if (!c[1] || !strchr("hp%", c[1]))
			return error_set(why, -EINVAL,
					 "use %%h for the host, %%p for the pid, %%%% for a %%");
	return parse_path(row, field, text, why);
}

static int parse_label(const struct option_row *row, void *field, const char *text,
		       struct error *why)
{
	(void)row;
	if (!*text || strlen(text) > LABEL_MAX)
		return error_set(why, -EINVAL, "use a text of 1 to %d bytes", LABEL_MAX);
	return replace_string(field, text, why);
}

static int parse_globs(const struct option_row *row, void *field, const char *text,
		       struct error *why)
{
	(void)row;
	if (!text[strspn(text, ", ")] || strlen(text) >= PATH_MAX)
		return error_set(why, -EINVAL,
				 "use patterns such as 'POSIX_*,MPIIO_*', of under %d bytes in all",
				 PATH_MAX);
	return replace_string(field, text, why);
}

static json_t *show_string(const struct option_row *row, const void *field)
{
	const char *text = *(char *const *)field;
	char escaped[4 * PATH_MAX];

	(void)row;
	if (!text)
		return NULL;
	json_t *string = json_string(text);
	return string ? string : json_string(text_printable(escaped, sizeof(escaped), text));
}

static int parse_choice(const struct option_row *row, void *field, const char *text,
			struct error *why)
{
	int index = find_word(row->words, text);

	if (index >= 0) {
		*(unsigned *)field = (unsigned)index;
		return 0;
	}
	for (size_t i = 0; row->words[i]; i++)
		EXPLAIN(why, "%s%s", i ? ", " : "use one of ", row->words[i]);
	return -EINVAL;
}

static json_t *show_choice(const struct option_row *row, const void *field)
{
	return json_string(row->words[*(const unsigned *)field]);
}

static int parse_count(const struct option_row *row, void *field, const char *text,
		       struct error *why)
{
	bool may_be_auto = row->type == &option_count_or_auto;
	char *end;

	if (may_be_auto && is_word(text, "auto")) {
		*(unsigned *)field = 0;
		return 0;
	}
	long long count = strtoll(text, &end, 10);
	if (end == text || !is_word(end, "") || count < (long long)row->least ||
	    count > (long long)row->most)
		return error_set(why, -EINVAL, "use %sa whole number from %" PRIu64 " to %" PRIu64,
				 may_be_auto ? "auto or " : "", row->least, row->most);
	*(unsigned *)field = (unsigned)count;
	return 0;
}

/* Where "auto" is possible it is always a string, since a key of a trace keeps one type. */
static json_t *show_count(const struct option_row *row, const void *field)
{
	unsigned count = *(const unsigned *)field;

	if (row->type != &option_count_or_auto)
		return json_integer(count);
	return count ? json_sprintf("%u", count) : json_string("auto");
}

static int parse_size(const struct option_row *row, void *field, const char *text,
		      struct error *why)
{
	uint64_t bytes;

	if (units_parse_size(text, MIB, &bytes) < 0 || bytes < row->least || bytes > row->most)
		return error_set(
			why, -EINVAL,
			"use a size from %s to %s, such as 512K or 64M (a bare number is MiB)",
			units_size(row->least).text, units_size(row->most).text);
	*(uint64_t *)field = bytes;
	return 0;
}

static json_t *show_size(const struct option_row *row, const void *field)
{
	(void)row;
	return json_string(units_exact_size(*(const uint64_t *)field).text);
}

static int parse_duration(const struct option_row *row, void *field, const char *text,
			  struct error *why)
{
	int64_t ns;

	(void)row;
	if (units_parse_duration(text, &ns) < 0 || ns > LONGEST_NS)
		return error_set(
			why, -EINVAL,
			"use a duration up to %d days, such as 500ms, 1.5s or 2m (a bare number is seconds, 0 is none)",
			LONGEST_DAYS);
	*(int64_t *)field = ns;
	return 0;
}

static json_t *show_duration(const struct option_row *row, const void *field)
{
	(void)row;
	return json_string(units_exact_duration(*(const int64_t *)field).text);
}

static unsigned category_bits(const char *name, size_t length)
{
	int category = category_from_name(name, length);

	if (category >= 0)
		return CATEGORY_BIT(category);
	if (text_equals(name, length, "all"))
		return CATEGORIES_ALL;
	return text_equals(name, length, "default") ? CATEGORIES_DEFAULT : 0;
}

static bool continues_categories(const char *item, size_t length)
{
	return category_bits(item, length) != 0;
}

static int explain_categories(struct error *why)
{
	EXPLAIN(why, "use a list of ");
	for (int category = 0; category < CATEGORY_COUNT; category++)
		EXPLAIN(why, "%s, ", category_names[category]);
	EXPLAIN(why, "all, default");
	return -EINVAL;
}

static int parse_categories(const struct option_row *row, void *field, const char *text,
			    struct error *why)
{
	unsigned bits = 0;

	(void)row;
	for (size_t length = next_item(&text, 0); length; length = next_item(&text, length)) {
		if (!category_bits(text, length)) {
			EXPLAIN(why, "'%.*s' is not a category; ", (int)MIN(length, 40), text);
			return explain_categories(why);
		}
		bits |= category_bits(text, length);
	}
	if (!bits)
		return explain_categories(why);
	*(unsigned *)field = bits;
	return 0;
}

static json_t *show_categories(const struct option_row *row, const void *field)
{
	json_t *list = json_array();

	(void)row;
	for (int category = 0; category < CATEGORY_COUNT; category++)
		if (*(const unsigned *)field & CATEGORY_BIT(category))
			json_array_append_new(list, json_string(category_names[category]));
	return list;
}

static int library_bits(const char *name, size_t length)
{
	for (int i = 0; library_names[i]; i++)
		if (text_equals(name, length, library_names[i]))
			return 1 << i;
	if (text_equals(name, length, "all"))
		return LIBRARIES_ALL;
	return text_equals(name, length, "none") ? 0 : -1;
}

static bool continues_libraries(const char *item, size_t length)
{
	return library_bits(item, length) >= 0;
}

static int parse_libraries(const struct option_row *row, void *field, const char *text,
			   struct error *why)
{
	size_t length = next_item(&text, 0);
	int bits = length ? 0 : -1;

	(void)row;
	for (; length; length = next_item(&text, length))
		bits |= library_bits(text, length);
	if (bits < 0)
		return error_set(why, -EINVAL, "use all, none, or a list of mpiio, hdf5, pnetcdf");
	*(unsigned *)field = (unsigned)bits;
	return 0;
}

static json_t *show_libraries(const struct option_row *row, const void *field)
{
	unsigned bits = *(const unsigned *)field;
	json_t *list = bits ? json_array() : json_pack("[s]", "none");

	(void)row;
	for (int i = 0; library_names[i]; i++)
		if (bits & 1U << i)
			json_array_append_new(list, json_string(library_names[i]));
	return list;
}

static int64_t *find_timeout(struct timeouts *timeouts, const char *name, size_t length)
{
	int op = op_from_name(name, length);
	int category = category_from_name(name, length);

	if (op >= 0)
		return &timeouts->op_ns[op];
	if (category >= 0 && CATEGORY_BIT(category) & CATEGORIES_OF_OPS)
		return &timeouts->category_ns[category];
	if (text_equals(name, length, "library"))
		return &timeouts->library_ns;
	return text_equals(name, length, "default") ? &timeouts->general_ns : NULL;
}

static bool continues_timeouts(const char *item, size_t length)
{
	struct timeouts any;
	const char *equals = memchr(item, '=', length);

	return equals && find_timeout(&any, item, (size_t)(equals - item));
}

static int explain_timeout_names(const char *name, size_t length, struct error *why)
{
	EXPLAIN(why, "'%.*s' is no category or operation; use default, library, ",
		(int)MIN(length, 40), name);
	ops_list_names(why->text, sizeof(why->text));
	return -EINVAL;
}

static int parse_timeouts(const struct option_row *row, void *field, const char *text,
			  struct error *why)
{
	struct timeouts *timeouts = field;
	AUTO_FREE char *copy = NULL;
	bool has_general = false;

	int r = replace_string(&copy, text, why);
	for (char *rest = copy; r == 0 && rest;) {
		const char *item = strsep(&rest, ",");
		const char *equals = strchr(item, '=');
		int64_t *slot = &timeouts->general_ns;

		if (equals) {
			size_t length = text_trim(&item, (size_t)(equals - item));

			slot = find_timeout(timeouts, item, length);
			if (!slot)
				return explain_timeout_names(item, length, why);
		} else if (has_general) {
			/* "1,5" is likely a decimal comma, and must not pass as 5 seconds. */
			return error_set(
				why, -EINVAL,
				"give one general timeout, with a point for fractions (1.5s), and others as OP=T");
		}
		has_general |= !equals;
		r = parse_duration(row, slot, equals ? equals + 1 : item, why);
		if (r == 0 && rest && isdigit((unsigned char)item[strlen(item) - 1]) &&
		    isdigit((unsigned char)*rest))
			return error_set(why, -EINVAL, "use a point for fractions, as in 1.5s");
	}
	return r;
}

static void show_timeout(json_t *list, const char *name, int64_t ns)
{
	if (ns != TIMEOUT_UNSET)
		json_array_append_new(list,
				      json_sprintf("%s=%s", name, units_exact_duration(ns).text));
}

static json_t *show_timeouts(const struct option_row *row, const void *field)
{
	const struct timeouts *timeouts = field;
	json_t *list = json_array();

	json_array_append_new(list, show_duration(row, &timeouts->general_ns));
	for (int category = 0; category < CATEGORY_COUNT; category++)
		show_timeout(list, category_names[category], timeouts->category_ns[category]);
	for (int op = 0; op < OP_COUNT; op++)
		show_timeout(list, op_table[op].name, timeouts->op_ns[op]);
	show_timeout(list, "library", timeouts->library_ns ?: TIMEOUT_UNSET);
	return list;
}

static int parse_rule(const struct option_row *row, void *field, const char *text,
		      struct error *why)
{
	struct rules *rules = field;

	(void)row;
	if (rules->count == MAX_RULES)
		return error_set(why, -EINVAL, "use %d rules at most", MAX_RULES);

	int r = rule_parse(&rules->list[rules->count], text, why);
	rules->count += r == 0;
	return r;
}

static json_t *show_rules(const struct option_row *row, const void *field)
{
	const struct rules *rules = field;
	json_t *list = rules->count ? json_array() : NULL;

	for (unsigned i = 0; i < rules->count; i++)
		json_array_append_new(list, show_string(row, &(const char *){rules->list[i].text}));
	return list;
}

/* The words of a row cancel each other. */
static const char *const kernel_options[][2] = {
	{"ro", "rw"},         {"suid", "nosuid"}, {"dev", "nodev"}, {"exec", "noexec"},
	{"atime", "noatime"}, {"sync", "async"},  {"dirsync"},      {"default_permissions"},
};

static int find_kernel_row(const char *name, size_t length)
{
	for (size_t i = 0; i < COUNT_OF(kernel_options); i++)
		for (size_t j = 0; j < 2 && kernel_options[i][j]; j++)
			if (text_equals(name, length, kernel_options[i][j]))
				return (int)i;
	return -1;
}

bool option_is_for_kernel(const char *name, size_t length)
{
	return find_kernel_row(name, length) >= 0;
}

void option_list_kernel_names(struct error *error)
{
	for (size_t i = 0; i < COUNT_OF(kernel_options); i++)
		for (size_t j = 0; j < 2 && kernel_options[i][j]; j++)
			EXPLAIN(error, "%s%s", i + j ? ", " : "", kernel_options[i][j]);
}

/* TEXT is one of the kernel's words: the loader has taken the list apart. */
static int parse_mount_option(const struct option_row *row, void *field, const char *text,
			      struct error *why)
{
	const char *kept = *(char **)field ? *(char **)field : "";
	int replaced = find_kernel_row(text, strlen(text));
	char joined[256] = "";

	(void)row;
	for (size_t length = next_item(&kept, 0); length; length = next_item(&kept, length))
		if (find_kernel_row(kept, length) != replaced)
			text_append(joined, sizeof(joined), "%.*s,", (int)length, kept);
	text_append(joined, sizeof(joined), "%s", text);
	return replace_string(field, joined, why);
}

const struct option_type option_switch = {parse_switch, show_switch, FORM_SWITCH, NULL};
const struct option_type option_path = {parse_path, show_string, FORM_SINGLE, NULL};
const struct option_type option_trace_path = {parse_trace_path, show_string, FORM_SINGLE, NULL};
const struct option_type option_label = {parse_label, show_string, FORM_SINGLE, NULL};
const struct option_type option_globs = {parse_globs, show_string, FORM_LIST, NULL};
const struct option_type option_choice = {parse_choice, show_choice, FORM_SINGLE, NULL};
const struct option_type option_count = {parse_count, show_count, FORM_SINGLE, NULL};
const struct option_type option_count_or_auto = {parse_count, show_count, FORM_SINGLE, NULL};
const struct option_type option_size = {parse_size, show_size, FORM_SINGLE, NULL};
const struct option_type option_duration = {parse_duration, show_duration, FORM_SINGLE, NULL};
const struct option_type option_categories = {parse_categories, show_categories, FORM_LIST,
					      continues_categories};
const struct option_type option_libraries = {parse_libraries, show_libraries, FORM_LIST,
					     continues_libraries};
const struct option_type option_timeouts = {parse_timeouts, show_timeouts, FORM_REPEATED,
					    continues_timeouts};
const struct option_type option_mount_options = {parse_mount_option, show_string, FORM_REPEATED,
						 NULL};
const struct option_type option_rules = {parse_rule, show_rules, FORM_REPEATED, rule_has_item};
