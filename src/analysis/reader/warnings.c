#include "analysis/reader/warnings.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/json.h"

static const struct {
	const char *name;
	const char *plural;
} kinds[WARNING_KIND_COUNT] = {
	[WARNING_DAMAGED] = {"damaged", "damaged lines"},
	[WARNING_TORN] = {"torn", "traces that are cut off"},
	[WARNING_NO_HEADER] = {"no_header", "traces without a header"},
	[WARNING_NO_FOOTER] = {"no_footer", "traces without a footer"},
	[WARNING_DUPLICATE] = {"duplicate", "duplicates"},
	[WARNING_MISSING_RANKS] = {"missing_ranks", "jobs with missing ranks"},
	[WARNING_MIXED_JOBS] = {"mixed_jobs", "mixed jobs"},
	[WARNING_CLOCK] = {"clock", "clocks that seem to be off"},
};

void warnings_add(struct warnings *warnings, enum warning_kind kind, const char *format, ...)
{
	uint64_t index = warnings->counts[kind]++;
	va_list arguments;

	if (index >= WARNINGS_PER_KIND)
		return;
	va_start(arguments, format);
	if (vasprintf(&warnings->texts[kind][index], format, arguments) < 0)
		warnings->texts[kind][index] = NULL;
	va_end(arguments);
}

static size_t kept(const struct warnings *warnings, enum warning_kind kind)
{
	return MIN(warnings->counts[kind], WARNINGS_PER_KIND);
}

static const char *text_at(const struct warnings *warnings, enum warning_kind kind, size_t index)
{
	return warnings->texts[kind][index] ?: kinds[kind].plural;
}

void warnings_merge(struct warnings *into, const struct warnings *from)
{
	for (int kind = 0; kind < WARNING_KIND_COUNT; kind++) {
		for (size_t i = 0; i < kept(from, kind); i++)
			warnings_add(into, kind, "%s", text_at(from, kind, i));
		into->counts[kind] += from->counts[kind] - kept(from, kind);
	}
}

void warnings_clear(struct warnings *warnings)
{
	for (int kind = 0; kind < WARNING_KIND_COUNT; kind++)
		for (size_t i = 0; i < kept(warnings, kind); i++)
			free(warnings->texts[kind][i]);
	*warnings = (struct warnings){0};
}

static void append(json_t *list, enum warning_kind kind, const char *text)
{
	json_array_append_new(list, json_pack("{s:s,s:o}", "kind", kinds[kind].name, "text",
					      printable_json(text)));
}

void warnings_list(const struct warnings *warnings, json_t *list)
{
	for (int kind = 0; kind < WARNING_KIND_COUNT; kind++) {
		uint64_t rest = warnings->counts[kind] - kept(warnings, kind);
		char text[80];

		for (size_t i = 0; i < kept(warnings, kind); i++)
			append(list, kind, text_at(warnings, kind, i));
		snprintf(text, sizeof(text), "%s: %" PRIu64 " more", kinds[kind].plural, rest);
		if (rest)
			append(list, kind, text);
	}
}
