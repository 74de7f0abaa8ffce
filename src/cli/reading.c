#include "cli/reading.h"

#include <string.h>

#include "analysis/reader/commands.h"
#include "analysis/reader/within.h"
#include "base/clock.h"
#include "base/units.h"
#include "cli/cli.h"

struct clock_offset {
	int64_t ahead_us;
	bool is_used;
};

static int take_clock(void *clocks, const char *name, const char *value, struct error *error)
{
	const char *equals = strrchr(value, '=');
	int64_t ns;

	if (!equals || equals == value ||
	    units_parse_duration(equals + 1 + (equals[1] == '-' || equals[1] == '+'), &ns) < 0)
		return error_set(error, -EINVAL,
				 "--%s takes a host and how far its clock is ahead, such as "
				 "n02=1.5s or n02=-20ms, not '%s'",
				 name, value);
	if (intern_find(clocks, value, equals - value))
		return error_set(error, -EINVAL, "--%s is given twice for %.*s", name,
				 (int)(equals - value), value);

	struct clock_offset *offset = intern_get(clocks, value, equals - value);
	if (!offset)
		return error_set(error, -ENOMEM, "out of memory");
	offset->ahead_us = (equals[1] == '-' ? -ns : ns) / NS_PER_US;
	return 0;
}

struct flag reading_clock_flag(struct reading *reading)
{
	reading->clocks = INTERN_OF(struct clock_offset);
	return (struct flag){"clock-offset", "HOST=T",
			     "that host's clock is T ahead; may be negative", .take = take_clock,
			     .context = &reading->clocks};
}

static int correct_clocks(struct reading *reading, bool is_last, struct error *error)
{
	for (size_t i = 0; i < reading->clocks.count; i++) {
		struct clock_offset *offset = intern_at(&reading->clocks, i);
		const char *host = intern_key(&reading->clocks, offset, NULL);

		int r = traces_correct_clock(reading->traces, host, offset->ahead_us);
		if (r == -ENOMEM)
			return error_set(error, r, "out of memory");
		offset->is_used |= r == 0;
		if (is_last && !offset->is_used)
			return error_set(error, r, "--clock-offset: no trace is from a host '%s'",
					 host);
	}
	return 0;
}

static int take_filter(void *filter, const char *name, const char *value, struct error *error)
{
	return filter_add(filter, name, value, error);
}

int reading_parse(struct reading *reading, int argc, char **argv, const struct flag *own, int least,
		  int most)
{
	const struct flag clock[] = {reading_clock_flag(reading), {0}};
	struct flag filters[] = {
		{"from", "T", .help = "only requests that start T or more into the trace"},
		{"to", "T", .help = "only requests that start before T"},
		{"op", "LIST", .help = "only these operations or categories"},
		{"rank", "LIST", .help = "only these ranks, such as 0,4-7"},
		{"pid", "LIST", .help = "only these processes"},
		{"comm", "NAME", .help = "only the processes of this command"},
		{"path", "GLOB", .help = "only these files"},
		{"host", "GLOB", .help = "only these hosts"},
		{"span", "NAME", .help = "only what lies within a span of this name"},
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
	return arguments_parse(argc, argv, (const struct flag *[]){own, filters, clock, NULL},
			       least, most, &reading->operands);
}

int reading_open(struct reading *reading, int first, int count, struct error *error)
{
	if (reading->traces)
		traces_close(reading->traces);
	reading->traces = NULL;

	int r = traces_open(&reading->traces, reading->operands.words + first, count, error);
	if (r == 0)
		r = correct_clocks(reading, first + count == reading->operands.count, error);
	if (r < 0 || !reading->filter)
		return r;
	return commands_find(reading->filter, reading->traces, error)
		       ?: within_find(reading->filter, reading->traces, error);
}

void reading_warn(const struct reading *reading)
{
	reading_print_warnings(traces_warnings(reading->traces));
}

void reading_print_warnings(const json_t *warnings)
{
	const json_t *warning;
	size_t i;

	json_array_foreach(warnings, i, warning)
		cli_fail(0, "warning: %s", json_string_value(json_object_get(warning, "text")));
}

void reading_free(struct reading *reading)
{
	if (reading->traces)
		traces_close(reading->traces);
	if (reading->filter)
		filter_free(reading->filter);
	intern_free(&reading->clocks);
}
