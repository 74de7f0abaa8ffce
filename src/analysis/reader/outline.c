#include "analysis/reader/outline.h"

#include <stdio.h>
#include <string.h>

#include "analysis/reader/pass.h"
#include "base/exit.h"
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
	for (size_t i = 0; i < outline->traces.count; i++)
		json_decref(((struct outline_trace *)intern_at(&outline->traces, i))->about);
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

/* Older headers do not number their pieces, but the names do: t.000002.jsonl. */
static int64_t piece_in_name(const struct entry *header)
{
	const char *name = strrchr(header->file, '/') ?: header->file;
	int64_t number = 0;

	for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
		if (strspn(dot + 1, "0123456789") == 6 && (dot[7] == '.' || !dot[7]))
			number = strtol(dot + 1, NULL, 10);
	return header->line_number == 1 ? number : 0;
}

static json_t *pick_about(const json_t *header)
{
	static const char *const texts[] = {"command", "label", "categories", "settings_path"};
	static const char *const settings[] = {"on_demand", "settings_min_duration",
					       "settings_keep", "sums"};
	json_t *about = json_object();

	for (size_t i = 0; i < COUNT_OF(texts); i++)
		if (*member_text(header, texts[i]) ||
		    json_is_array(json_object_get(header, texts[i])))
			json_object_set_new(about, texts[i],
					    json_deep_copy(json_object_get(header, texts[i])));
	for (size_t i = 0; i < COUNT_OF(settings); i++)
		if (is_on(header, settings[i]))
			json_object_set_new(about, settings[i],
					    json_deep_copy(json_object_get(header, settings[i])));
	return about;
}

static void note_job(struct outline_trace *trace, const json_t *record)
{
	if (trace->job[0])
		return;
	snprintf(trace->job, sizeof(trace->job), "%s", member_text(record, "job"));
	snprintf(trace->step, sizeof(trace->step), "%s", member_text(record, "step"));
}

static void note_rank(struct outline_trace *trace, const struct entry *entry)
{
	int64_t world_size = member_integer(entry->json, "world_size");

	trace->lowest_rank = trace->has_ranks ? MIN(trace->lowest_rank, entry->rank) : entry->rank;
	trace->highest_rank = MAX(trace->highest_rank, entry->rank);
	trace->world_size = (int32_t)MIN(MAX(trace->world_size, world_size), INT32_MAX);
	trace->has_ranks = true;
}

static uint64_t count_of(const json_t *record, const char *key)
{
	return MIN(MAX(member_integer(record, key), 0), FIELD_EXACT_MAX);
}

static void note_footer(struct outline_trace *trace, const struct entry *footer)
{
	const json_t *status = json_object_get(footer->json, "status");
	const char *cut_by = member_text(footer->json, "cut_by");
	uint64_t ops = count_of(footer->json, "ops") + count_of(footer->json, "summed");

	trace->has_footer = true;
	trace->end_us = footer->ts_us;
	trace->is_continued = strcmp(cut_by, "rotation") == 0;
	trace->is_stopped = strcmp(cut_by, "stop") == 0;
	trace->status = json_is_integer(status) && json_integer_value(status) >= 0
				? (int)MIN(json_integer_value(status), INT32_MAX)
				: STATUS_UNKNOWN;
	trace->absent_ops = ops - MIN(ops, footer->ops_so_far);

	/* A rescued file's footer counts those of the first half too. */
	if (!trace->is_rescued)
		trace->dropped =
			MAX(trace->dropped, count_of(footer->json, "dropped") +
						    count_of(footer->json, "dropped_other"));
}

static void note_header(struct outline_trace *trace, const struct entry *header)
{
	trace->file = header->file;
	trace->line_number = header->line_number;
	trace->identity = header_identity(header);
	trace->is_rescued = json_object_get(header->json, "continues");
	trace->is_whole = is_whole(header);
	trace->is_rotated = is_on(header->json, "settings_rotate");
	trace->piece = (int64_t)count_of(header->json, "piece");
	if (!trace->piece && trace->is_rotated && !trace->is_rescued)
		trace->piece = piece_in_name(header);
	trace->about = pick_about(header->json);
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
	trace->id = entry->trace;
	trace->seen_us =
		MAX(trace->seen_us,
		    entry->ts_us + (entry->type == RECORD_SUM ? entry_length_ns(entry) / 1000 : 0));
	trace->has_layouts |= entry->type == ENTRY_LAYOUT;
	if (entry->rank >= 0)
		note_rank(trace, entry);
	if (entry->ts_us && entry->trace != outline->headed_trace)
		trace->start_us = MIN(trace->start_us ?: INT64_MAX, entry->ts_us);

	if (entry->type == RECORD_HEADER && entry->ts_us)
		outline->headed_trace = entry->trace;
	if (entry->type == RECORD_HEADER)
		note_header(trace, entry);
	if (entry->type == RECORD_FOOTER)
		note_footer(trace, entry);
	if (entry->type == RECORD_SUM && member_is_true(entry->json, "overflow"))
		trace->overflowed += (uint64_t)entry->count;
	if (entry->type == RECORD_DROPPED)
		trace->dropped += count_of(entry->json, "count");
	if (entry->type == RECORD_HEADER || entry->type == RECORD_PROCESS)
		note_job(trace, entry->json);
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
	size_t known = into->traces.count;

	int r = copy_items(&into->traces, &from->traces);
	for (size_t i = known; i < into->traces.count; i++)
		json_incref(((struct outline_trace *)intern_at(&into->traces, i))->about);
	return r ?: copy_items(&into->callers, &from->callers);
}

static void discard_part(void *part)
{
	outline_free(part);
}

const struct sharing outline_sharing = {begin_part, merge_part, discard_part};
