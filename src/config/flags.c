/* The command line. getopt_long() keeps global state and takes abbreviations that later break. */
#include "base/text.h"
#include "config/layer.h"

struct parser {
	struct layer *layer;
	enum config_command command;
	char **next;
	char **end;
	struct error *error;
};

static int refuse_unknown(struct parser *parser, const char *flag, size_t length)
{
	error_set(parser->error, 0, "unknown option '%.*s'; the options are ", (int)MIN(length, 80),
		  flag);
	option_list_names(parser->error, "--");
	return -EINVAL;
}

/* VALUE is null unless it was attached to the flag. */
static int add_flag(struct parser *parser, const struct option_row *row, const char *flag,
		    const char *value)
{
	if (!option_applies(row, parser->command))
		return error_set(parser->error, -EINVAL, "%s is an option of 'flowfs %s' only",
				 flag, row->only == ONLY_RUN ? "run" : "mount");
	if (!value && row->type->form == FORM_SWITCH)
		value = "1";
	if (!value) {
		/* "--trace --force" is a forgotten value, not a file's name. */
		if (parser->next == parser->end || strncmp(*parser->next, "--", 2) == 0)
			return error_set(parser->error, -EINVAL, "%s needs a value: %s %s", flag,
					 flag, row->argument);
		value = *parser->next++;
	}
	return layer_add(parser->layer, row, value, flag, parser->error);
}

static int parse_long(struct parser *parser, const char *word)
{
	size_t length = strcspn(word, "=");
	const char *value = word[length] ? word + length + 1 : NULL;
	const struct option_row *row = option_find(word + 2, length - 2);
	char flag[64];

	snprintf(flag, sizeof(flag), "%.*s", (int)length, word);
	if (row)
		return add_flag(parser, row, flag, value);
	if (!value && strncmp(word, "--no-", 5) == 0)
		row = option_find(word + 5, length - 5);
	if (!row || row->type->form != FORM_SWITCH)
		return refuse_unknown(parser, word, length);
	return add_flag(parser, row, flag, "0");
}

static int parse_short(struct parser *parser, const char *word)
{
	for (const char *letter = word + 1; *letter; letter++) {
		const struct option_row *row = option_table;
		const char flag[] = {'-', *letter, '\0'};

		while (row->name && row->letter != *letter)
			row++;
		if (!row->name)
			return refuse_unknown(parser, word, strlen(word));
		if (row->type->form != FORM_SWITCH)
			return add_flag(parser, row, flag, letter[1] ? letter + 1 : NULL);

		int r = add_flag(parser, row, flag, NULL);
		if (r < 0)
			return r;
	}
	return 0;
}

static int add_operand(struct parser *parser, struct config_operands *operands, const char *word)
{
	bool run = parser->command == CONFIG_FOR_RUN;

	if (operands->count == (run ? MAX_DIRECTORIES : 2))
		return error_set(parser->error, -EINVAL, "unexpected argument '%.200s'; %s", word,
				 run ? "give at most 16 directories, and put -- before the command"
				     : "give DIR and at most one MOUNTPOINT");
	operands->words[operands->count++] = word;
	return 0;
}

int layer_from_flags(struct layer *layer, enum config_command command, int argc, char **argv,
		     struct config_operands *operands, struct error *error)
{
	struct parser parser = {layer, command, argv + 1, argv + argc, error};
	bool only_operands = false;
	int r = 0;

	while (r == 0 && parser.next < parser.end && !operands->help && !operands->command) {
		const char *word = *parser.next++;

		if (only_operands || word[0] != '-' || !word[1])
			r = add_operand(&parser, operands, word);
		else if (strcmp(word, "--") == 0 && command == CONFIG_FOR_RUN)
			operands->command = parser.next;
		else if (strcmp(word, "--") == 0)
			only_operands = true;
		else if (strcmp(word, "-h") == 0 || strcmp(word, "--help") == 0)
			operands->help = true;
		else
			r = word[1] == '-' ? parse_long(&parser, word) : parse_short(&parser, word);
	}
	if (r == 0 && command == CONFIG_FOR_RUN && operands->count > 1 && !operands->command &&
	    !operands->help)
		return error_set(error, -EINVAL, "is '%.200s' the command? Then put -- before it",
				 operands->words[1]);
	return r;
}
