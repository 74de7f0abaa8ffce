#include "cli/arguments.h"

#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"

static int print_help(const char *command, const struct flag *const *tables)
{
	cli_print_usage(command);
	for (; *tables; tables++) {
		for (const struct flag *flag = *tables; flag->name; flag++) {
			char left[64];

			snprintf(left, sizeof(left), "--%s %s", flag->name,
				 flag->placeholder ? flag->placeholder : "");
			printf("  %-24s %s\n", left, flag->help);
		}
	}
	return EXIT_SUCCESS;
}

/* If there is none, NAMES gets those that there are. */
static const struct flag *find(const struct flag *const *tables, const char *word, size_t length,
			       char *names, size_t size)
{
	for (; *tables; tables++) {
		for (const struct flag *flag = *tables; flag->name; flag++) {
			if (length > 2 && word[1] == '-' &&
			    text_equals(word + 2, length - 2, flag->name))
				return flag;
			text_append(names, size, "--%s, ", flag->name);
		}
	}
	return NULL;
}

static int take_flag(int argc, char **argv, int *at, const struct flag *const *tables,
		     struct error *error)
{
	const char *word = argv[*at];
	size_t length = strcspn(word, "=");
	const char *value = word[length] ? word + length + 1 : NULL;
	char names[512] = "";

	const struct flag *flag = find(tables, word, length, names, sizeof(names));
	if (!flag)
		return error_set(error, -EINVAL, "unknown option '%.*s': %s takes %s--help",
				 (int)length, word, argv[0], names);
	if (flag->set) {
		*flag->set = true;
		return value ? error_set(error, -EINVAL, "--%s takes no value", flag->name) : 0;
	}

	if (!value && *at + 1 == argc)
		return error_set(error, -EINVAL, "--%s needs a value: --%s %s", flag->name,
				 flag->name, flag->placeholder);
	if (!value)
		value = argv[++*at];
	if (flag->take)
		return flag->take(flag->context, flag->name, value, error);
	*flag->value = value;
	return 0;
}

int arguments_parse(int argc, char **argv, const struct flag *const *tables, int least, int most,
		    struct operands *operands)
{
	struct error error;
	bool only_operands = false;

	/* Operands move down over the flags that have been read. */
	*operands = (struct operands){.words = argv + 1};
	for (int at = 1; at < argc; at++) {
		char *word = argv[at];

		if (only_operands || word[0] != '-' || word[1] == '\0')
			operands->words[operands->count++] = word;
		else if (strcmp(word, "--") == 0)
			only_operands = true;
		else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
			return print_help(argv[0], tables);
		else if (take_flag(argc, argv, &at, tables, &error) < 0)
			return cli_fail(EXIT_USAGE, "%s", error.text);
	}
	if (operands->count < least || operands->count > most)
		return cli_fail(EXIT_USAGE, "too %s arguments: flowfs %s %s",
				operands->count < least ? "few" : "many", argv[0],
				cli_synopsis(argv[0]));
	return ARGUMENTS_OK;
}
