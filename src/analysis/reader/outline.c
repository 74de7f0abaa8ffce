#include "analysis/reader/outline.h"

#include <stdio.h>
#include <string.h>

#include "analysis/reader/pass.h"
#include "base/json.h"

struct outline *outline_new(void)
{
	struct outline *outline = malloc(sizeof(*outline));

	if (outline)
		*outline = (struct outline){INTERN_OF(struct outline_trace),
					    INTERN_OF(struct outline_caller), UINT64_MAX};
	return outline;
}

void outline_free(struct outline *outline)
{
	if (!outline)
		return;
	intern_free(&outline->traces);
	intern_free(&outline->callers);
	free(outline);
}

/* A setting that is off is absent, false, empty, or an amount such as "0s". */
static bool is_on(const json_t *header, const char *key)
{
	const json_t *value = json_object_get(header, key);
	const char *text = member_text(header, key);

	if (json_is_string(value))
		return *text && (*text != '0' || strpbrk(text, "123456789"));
	return json_is_true(value) || json_number_value(value) > 0 || json_array_size(value) > 0;
}

static bool is_whole(const struct entry *header)
{
	static const char *const narrowing[] = {"on_demand", "settings_rotate", "settings_path",
						"settings_min_duration"};

	for (size_t i = 0; i < COUNT_OF(narrowing); i++)
		if (is_on(header->json, narrowing[i]))
			return false;
	return true;
}

static void note_header(struct outline_trace *trace, const struct entry *header)
{
	trace->file = header->file;
	trace->line_number = header->line_number;
	trace->identity = header_identity(header);
	trace->is_rescued = json_object_get(header->json, "continues");
	trace->is_whole = is_whole(header);
}

static int note_caller(struct outline *outline, const struct entry *process, uint64_t host)
{
	int64_t world_size = member_integer(process->json, "world_size");
	struct outline_caller caller = {
		.host = host,
		.mount = process->mount,
		.rank = process->rank,
		.world_size = world_size > 0 && world_size <= INT32_MAX ? (int32_t)world_size : 0,
	};

	snprintf(caller.job, sizeof(caller.job), "%s", member_text(process->json, "job"));

	struct outline_caller *kept = intern_get(&outline->callers, &caller, sizeof(caller));
	if (!kept)
		return -ENOMEM;
	*kept = caller;
	return 0;
}

int outline_add(void *context, const struct entry *entry)
{
	struct outline *outline = context;
	uint64_t key[] = {entry->trace, hash_bytes(0, entry->host, strlen(entry->host))};
	struct outline_trace *trace = intern_get(&outline->traces, key, sizeof(key));

	if (!trace)
		return -ENOMEM;
	if (!trace->host[0])
		snprintf(trace->host, sizeof(trace->host), "%s", entry->host);
	trace->mount = entry->mount;
	trace->source = entry->trace >> 32;
	trace->has_ranks |= entry->rank >= 0;
	if (entry->ts_us && entry->trace != outline->headed_trace)
		trace->start_us = MIN(trace->start_us ?: INT64_MAX, entry->ts_us);

	if (entry->type == RECORD_HEADER && entry->ts_us)
		outline->headed_trace = entry->trace;
	if (entry->type == RECORD_HEADER)
		note_header(trace, entry);
	if (entry->type == RECORD_FOOTER)
		trace->end_us = entry->ts_us;
	return entry->type == RECORD_PROCESS ? note_caller(outline, entry, key[1]) : 0;
}

static int copy_items(struct intern *into, const struct intern *from)
{
	for (size_t i = 0; i < from->count; i++) {
		void *item = intern_counterpart(into, from, i);

		if (!item)
			return -ENOMEM;
		memcpy(item, intern_at(from, i), from->item_size);
	}
	return 0;
}

static void *begin_part(const void *whole)
{
	(void)whole;
	return outline_new();
}

static int merge_part(void *whole, void *part)
{
	struct outline *into = whole;
	const struct outline *from = part;

	return copy_items(&into->traces, &from->traces)
		       ?: copy_items(&into->callers, &from->callers);
}

static void discard_part(void *part)
{
	outline_free(part);
}

const struct sharing outline_sharing = {begin_part, merge_part, discard_part};
