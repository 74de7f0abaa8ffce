#include "cli/arguments.h"

#include <stdio.h>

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

int arguments_parse(int argc, char **argv, const struct flag *const *tables, int least, int most,
		    struct operands *operands)
{
	struct error error;

	if (flags_parse(argc, argv, tables, false, operands, &error) < 0)
		return cli_fail(EXIT_USAGE, "%s", error.text);
	if (operands->help)
		return print_help(argv[0], tables);
	if (operands->count < least || operands->count > most)
		return cli_fail(EXIT_USAGE, "too %s arguments: flowfs %s %s",
				operands->count < least ? "few" : "many", argv[0],
				cli_synopsis(argv[0]));
	return ARGUMENTS_OK;
}
