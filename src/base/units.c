#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "base/clock.h"
#include "base/text.h"

/* Leaves room to add a result to a reading of the clock. */
#define LARGEST (INT64_C(1) << 62)

struct unit {
	const char *names[5];
	uint64_t scale;
};

/* Both tables rise, and end with an empty row. */
static const struct unit duration_units[] = {
	{{"ns"}, 1},
	{{"us", "\xc2\xb5s"}, NS_PER_US},
	{{"ms", "msec"}, NS_PER_MS},
	{{"s", "sec", "secs", "second", "seconds"}, NS_PER_S},
	{{"m", "min", "mins", "minute", "minutes"}, 60 * NS_PER_S},
	{{"h", "hr", "hour", "hours"}, 3600 * NS_PER_S},
	{{"d", "day", "days"}, 86400 * NS_PER_S},
	{{NULL}, 0},
};

static const struct unit size_units[] = {
	{{"B", "byte", "bytes"}, 1},
	{{"KiB", "K", "KB", "Ki"}, UINT64_C(1) << 10},
	{{"MiB", "M", "MB", "Mi"}, UINT64_C(1) << 20},
	{{"GiB", "G", "GB", "Gi"}, UINT64_C(1) << 30},
	{{"TiB", "T", "TB", "Ti"}, UINT64_C(1) << 40},
	{{"PiB", "P", "PB", "Pi"}, UINT64_C(1) << 50},
	{{NULL}, 0},
};

static uint64_t find_scale(const struct unit *unit, const char *name, size_t length)
{
	for (; unit->scale; unit++)
		for (size_t i = 0; i < COUNT_OF(unit->names) && unit->names[i]; i++)
			if (strlen(unit->names[i]) == length &&
			    strncasecmp(name, unit->names[i], length) == 0)
				return unit->scale;
	return 0;
}

static int parse(const char *text, const struct unit *units, uint64_t bare_scale, uint64_t *result)
{
	char *end;

	/* strtold() would also take signs, "inf" and hexadecimal. */
	text += strspn(text, " \t");
	if ((!isdigit((unsigned char)*text) && *text != '.') || strpbrk(text, "xX"))
		return -EINVAL;
	errno = 0;
	long double number = strtold(text, &end);
	if (end == text)
		return -EINVAL;
	if (errno == ERANGE)
		return -ERANGE;

	const char *suffix = end;
	size_t length = text_trim(&suffix, strlen(suffix));
	uint64_t scale = length ? find_scale(units, suffix, length) : bare_scale;
	if (scale == 0)
		return -EINVAL;

	/* Zero often means "no limit", so nothing else may round to it. */
	long double scaled = roundl(number * (long double)scale);
	if (scaled > (long double)LARGEST || (scaled == 0 && number != 0))
		return -ERANGE;
	*result = (uint64_t)scaled;
	return 0;
}

int units_parse_duration(const char *text, int64_t *ns)
{
	uint64_t result;

	int r = parse(text, duration_units, NS_PER_S, &result);
	if (r < 0)
		return r;
	*ns = (int64_t)result;
	return 0;
}

int units_parse_size(const char *text, uint64_t bare_unit, uint64_t *bytes)
{
	return parse(text, size_units, bare_unit, bytes);
}

/* Three significant digits or all whole ones, in the largest unit up to LIMIT that fits. */
static struct units_text rounded(double value, const struct unit *unit, uint64_t limit)
{
	struct units_text out;

	while (unit[1].scale && unit[1].scale <= limit && fabs(value) >= (double)unit[1].scale)
		unit++;
	value /= (double)unit->scale;
	snprintf(out.text, sizeof(out.text), fabs(value) < 100 ? "%.3g %s" : "%.0f %s", value,
		 unit->names[0]);
	return out;
}

struct units_text units_duration(int64_t ns)
{
	if (ns == 0)
		return (struct units_text){"0 s"};
	return rounded((double)ns, duration_units, NS_PER_S);
}

struct units_text units_size(uint64_t bytes)
{
	return rounded((double)bytes, size_units, UINT64_MAX);
}

static struct units_text exact(uint64_t value, const struct unit *unit, uint64_t limit)
{
	struct units_text out;

	while (unit[1].scale && unit[1].scale <= limit && value % unit[1].scale == 0)
		unit++;
	snprintf(out.text, sizeof(out.text), "%" PRIu64 "%s", value / unit->scale, unit->names[0]);
	return out;
}

struct units_text units_exact_duration(int64_t ns)
{
	return exact((uint64_t)ns, duration_units, NS_PER_S);
}

struct units_text units_exact_size(uint64_t bytes)
{
	return exact(bytes, size_units, bytes);
}
