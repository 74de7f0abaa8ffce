/* flowfs diff */
#include "analysis/report/diff.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "cli/cli.h"
#include "cli/reading.h"

static int take_percent(void *context, const char *name, const char *value, struct error *error)
{
	char *end;
	double percent = strtod(value, &end);

	if (end == value || (*end && strcmp(end, "%") != 0) || !isfinite(percent) || percent < 0)
		return error_set(error, -EINVAL, "--%s takes a percentage such as 10, not '%s'",
				 name, value);
	*(double *)context = percent;
	return 0;
}

/* An empty side would pass any gate. */
static int read_side(struct reading *reading, int operand, json_t **side, struct error *error)
{
	int r = reading_open(reading, operand, 1, error)
			?: diff_read_side(reading->traces, reading->filter, side, error);
	if (r < 0)
		return r;

	reading_print_warnings(json_object_get(*side, "warnings"));
	if (member_integer(*side, "requests") == 0)
		return error_set(error, -ENODATA, "%s has no requests to compare",
				 reading->operands.words[operand]);
	return 0;
}

int cli_diff(int argc, char **argv)
{
	AUTO_READING struct reading reading = {0};
	bool json = false;
	double limit_percent = -1;
	const struct flag flags[] = {
		{"json", NULL, "print one JSON object", .set = &json},
		{"fail-above", "PERCENT",
		 "exit with 1 if I/O took longer by more than this, or went wrong",
		 .take = take_percent, .context = &limit_percent},
		{0},
	};
	int status = reading_parse(&reading, argc, argv, flags, 2, 2);
	if (status != ARGUMENTS_OK)
		return status;

	AUTO_JSON json_t *before = NULL;
	AUTO_JSON json_t *after = NULL;
	struct error error;
	if (read_side(&reading, 0, &before, &error) < 0 ||
	    read_side(&reading, 1, &after, &error) < 0)
		return cli_fail(EXIT_FAILURE, "%s", error.text);

	AUTO_JSON json_t *diff = diff_build(before, after, limit_percent);
	if (!diff)
		return cli_fail(EXIT_FAILURE, "out of memory");
	if (json)
		print_json(diff);
	else
		diff_print(stdout, diff);
	return json_array_size(json_object_get(diff, "regressions")) ? EXIT_FAILURE : EXIT_SUCCESS;
}
