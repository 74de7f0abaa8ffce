#include "analysis/sums/valued.h"

#include <stdlib.h>

#include "analysis/reader/calls.h"
#include "base/clock.h"

#define SAMPLE_SPANS 20000
#define MOST_SPANS 60000
#define NOTABLE_NS (10 * NS_PER_MS)

void valued_free(struct intern *spans)
{
	for (size_t i = 0; i < spans->count; i++)
		free(((struct valued_span *)intern_at(spans, i))->line);
	intern_free(spans);
}

static bool is_wanted(const struct intern *spans, int64_t dur_ns)
{
	return spans->count < (dur_ns < NOTABLE_NS ? SAMPLE_SPANS : MOST_SPANS);
}

static bool mentions(const struct entry *entry, const char *text)
{
	return memmem(entry->line, entry->line_length, text, strlen(text));
}

int valued_add(struct intern *spans, const struct entry *entry)
{
	if (!is_wanted(spans, entry->dur_ns))
		return 0;

	/* A library's call only leads to the program's spans, and must leave room for them. */
	bool is_call = entry_layer(entry) != LAYER_NONE;
	if (is_call && (entry->dur_ns < NS_PER_MS || spans->count >= SAMPLE_SPANS / 2))
		return 0;

	bool has_values = !is_call && (mentions(entry, "\"int_") || mentions(entry, "\"text_"));
	if (!has_values && !entry->span)
		return 0;

	const uint64_t key[] = {entry->mount, entry->flow};
	struct valued_span *span = intern_get(spans, key, sizeof(key));
	if (!span)
		return -ENOMEM;
	free(span->line);
	*span = (struct valued_span){entry->mount, entry->span, entry->dur_ns,
				     has_values ? strndup(entry->line, entry->line_length) : NULL};
	return has_values && !span->line ? -ENOMEM : 0;
}

int valued_merge(struct intern *into, struct intern *from)
{
	for (size_t i = 0; i < from->count; i++) {
		struct valued_span *part = intern_at(from, i);

		if (!is_wanted(into, part->dur_ns))
			continue;

		struct valued_span *span = intern_counterpart(into, from, i);
		if (!span)
			return -ENOMEM;
		free(span->line);
		*span = *part;
		part->line = NULL;
	}
	return 0;
}

const struct valued_span *valued_find(struct intern *spans, uint64_t mount, uint64_t flow)
{
	const uint64_t key[] = {mount, flow};

	return flow ? intern_find(spans, key, sizeof(key)) : NULL;
}
