#include "base/flags.h"

#include <string.h>

#include "base/text.h"

struct parser {
	const struct flag *const *tables;
	const char *command;
	char **next;
	char **end;
	struct error *error;
};

#define EACH_FLAG(parser, each)                                                                    \
	for (const struct flag *const *table = (parser)->tables; *table; table++)                  \
		for (const struct flag *(each) = *table; (each)->name; (each)++)

bool flags_name_matches(const char *name, const char *typed, size_t length)
{
	if (strlen(name) != length)
		return false;
	for (size_t i = 0; i < length; i++)
		if (name[i] != (typed[i] == '_' ? '-' : typed[i]))
			return false;
	return true;
}

static const struct flag *find(const struct parser *parser, const char *name, size_t length,
			       char letter)
{
	EACH_FLAG(parser, flag)
		if (letter ? flag->letter == letter : flags_name_matches(flag->name, name, length))
			return flag;
	return NULL;
}

static int refuse_unknown(const struct parser *parser, const char *word)
{
	struct error *error = parser->error;

	error_set(error, 0, "unknown option '%.*s': %s takes ", (int)MIN(strcspn(word, "="), 80),
		  word, parser->command);
	EACH_FLAG(parser, flag)
		text_append(error->text, sizeof(error->text), "--%s, ", flag->name);
	text_append(error->text, sizeof(error->text), "--help");
	return -EINVAL;
}

/* VALUE is null unless it was attached to the flag. */
static int take(struct parser *parser, const struct flag *flag, const char *value)
{
	if (flag->set) {
		*flag->set = true;
		return value ? error_set(parser->error, -EINVAL, "--%s takes no value", flag->name)
			     : 0;
	}
	if (!value && !flag->placeholder)
		value = "1";
	if (!value &&
	    (parser->next == parser->end || (flag->wary && strncmp(*parser->next, "--", 2) == 0)))
		return error_set(parser->error, -EINVAL, "--%s needs a value: --%s %s", flag->name,
				 flag->name, flag->placeholder);
	if (!value)
		value = *parser->next++;
	if (flag->take)
		return flag->take(flag->context, flag->name, value, parser->error);
	*flag->value = value;
	return 0;
}

static int parse_long(struct parser *parser, const char *word)
{
	size_t length = strcspn(word, "=");
	const char *value = word[length] ? word + length + 1 : NULL;
	const struct flag *flag = find(parser, word + 2, length - 2, 0);

	if (flag)
		return take(parser, flag, value);
	if (!value && strncmp(word, "--no-", 5) == 0)
		flag = find(parser, word + 5, length - 5, 0);
	if (!flag || flag->placeholder || !flag->take)
		return refuse_unknown(parser, word);
	return take(parser, flag, "0");
}

static int parse_short(struct parser *parser, const char *word)
{
	int r = 0;

	for (const char *letter = word + 1; r == 0 && *letter; letter++) {
		const struct flag *flag = find(parser, NULL, 0, *letter);

		if (!flag)
			return refuse_unknown(parser, word);
		if (flag->placeholder)
			return take(parser, flag, letter[1] ? letter + 1 : NULL);
		r = take(parser, flag, NULL);
	}
	return r;
}

int flags_parse(int argc, char **argv, const struct flag *const *tables, bool keeps_rest,
		struct operands *operands, struct error *error)
{
	struct parser parser = {tables, argv[0], argv + 1, argv + argc, error};
	bool only_operands = false;
	int r = 0;

	/* Operands move down over the flags that have been read. */
	*operands = (struct operands){.words = argv + 1};
	while (r == 0 && parser.next < parser.end && !operands->help && !operands->rest) {
		char *word = *parser.next++;

		if (only_operands || word[0] != '-' || !word[1])
			operands->words[operands->count++] = word;
		else if (strcmp(word, "--") == 0 && keeps_rest)
			operands->rest = parser.next;
		else if (strcmp(word, "--") == 0)
			only_operands = true;
		else if (strcmp(word, "-h") == 0 || strcmp(word, "--help") == 0)
			operands->help = true;
		else
			r = word[1] == '-' ? parse_long(&parser, word) : parse_short(&parser, word);
	}
	return r;
}
