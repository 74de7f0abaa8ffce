#include "analysis/check/check.h"

#include <string.h>

#include "base/json.h"
#include "cli/cli.h"
#include "cli/reading.h"

int cli_check(int argc, char **argv)
{
	AUTO_READING struct reading reading = {0};
	AUTO_JSON json_t *verdict = NULL;
	struct error error;
	bool as_json = false;
	const struct flag flags[] = {
		{"json", .help = "print one JSON object", .set = &as_json},
		reading_clock_flag(&reading),
		{0},
	};

	/* No filters: a part of a trace cannot be held against its footer. */
	int status = arguments_parse(argc, argv, (const struct flag *[]){flags, NULL}, 1, argc,
				     &reading.operands);
	if (status != ARGUMENTS_OK)
		return status;
	if (reading_open(&reading, 0, reading.operands.count, &error) < 0 ||
	    check_build(reading.traces, &verdict, &error) < 0)
		return cli_fail(EXIT_FAILURE, "%s", error.text);

	reading_print_warnings(json_object_get(verdict, "warnings"));
	if (as_json)
		print_json(verdict);
	else
		check_print(stdout, verdict);
	if (fflush(stdout) != 0 || ferror(stdout))
		return cli_fail(EXIT_FAILURE, "cannot write the result: %s", strerror(errno));
	return member_is_true(verdict, "ok") ? EXIT_SUCCESS : EXIT_FAILURE;
}
