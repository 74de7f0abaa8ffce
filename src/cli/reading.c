#include "cli/reading.h"

#include "cli/cli.h"

static int take_filter(void *filter, const char *name, const char *value, struct error *error)
{
	return filter_add(filter, name, value, error);
}

int reading_parse(struct reading *reading, int argc, char **argv, const struct flag *own, int least,
		  int most)
{
	struct flag filters[] = {
		{"from", "T", .help = "only requests that start T or more into the trace"},
		{"to", "T", .help = "only requests that start before T"},
		{"op", "LIST", .help = "only these operations or categories"},
		{"rank", "LIST", .help = "only these ranks, such as 0,4-7"},
		{"path", "GLOB", .help = "only these files"},
		{"host", "GLOB", .help = "only these hosts"},
		{"flow", "ID", .help = "only this request"},
		{0},
	};

	reading->filter = filter_new();
	if (!reading->filter)
		return cli_fail(EXIT_FAILURE, "out of memory");
	for (struct flag *flag = filters; flag->name; flag++) {
		flag->take = take_filter;
		flag->context = reading->filter;
	}
	return arguments_parse(argc, argv, (const struct flag *[]){own, filters, NULL}, least, most,
			       &reading->operands);
}

int reading_open(struct reading *reading, int first, int count, struct error *error)
{
	if (reading->traces)
		traces_close(reading->traces);
	reading->traces = NULL;
	return traces_open(&reading->traces, reading->operands.words + first, count, error);
}

void reading_warn(const struct reading *reading)
{
	const json_t *warning;
	size_t i;

	json_array_foreach(traces_warnings(reading->traces), i, warning)
		cli_fail(0, "warning: %s", json_string_value(json_object_get(warning, "text")));
}

void reading_free(struct reading *reading)
{
	if (reading->traces)
		traces_close(reading->traces);
	if (reading->filter)
		filter_free(reading->filter);
}
