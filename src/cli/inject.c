/* flowfs inject */
#include "cli/arguments.h"
#include "cli/cli.h"
#include "cli/live.h"
#include "config/rule.h"

int cli_inject(int argc, char **argv)
{
	bool clear = false;
	const struct flag flags[] = {
		{"clear", NULL, "remove all rules, and let held requests go on", .set = &clear},
		{0},
	};
	struct operands operands;

	int r = arguments_parse(argc, argv, (const struct flag *[]){flags, NULL}, 1, 2, &operands);
	if (r != ARGUMENTS_OK)
		return r;
	if (clear == (operands.count == 2))
		return cli_fail(EXIT_USAGE, "give a rule, such as op=write,delay=5s, or --clear");

	struct rule rule;
	struct error error;
	if (!clear && rule_parse(&rule, operands.words[1], &error) < 0)
		return cli_fail(EXIT_USAGE, "bad rule '%s': %s", operands.words[1], error.text);

	AUTO_JSON json_t *reply = NULL;
	json_t *command = json_pack("{s:s,s:b,s:o}", "command", "inject", "clear", clear, "rule",
				    hex_json(clear ? "" : rule.text));
	if (live_ask(operands.words[0], command, LIVE_PATIENCE_NS, &reply, &error) < 0)
		return cli_fail(EXIT_FAILURE, "%s", error.text);
	return EXIT_SUCCESS;
}
