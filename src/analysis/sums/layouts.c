#include "analysis/sums/layouts.h"

#include "base/json.h"
#include "base/text.h"

#define MOST_STRIPES 65536
#define LARGEST_STRIPE (INT64_C(1) << 40)
#define MOST_COMPONENTS 64 /* that are recorded for one moment */

struct file_layouts {
	struct stripe_map *list; /* by time */
	size_t count;
	size_t room;
};

struct file_key {
	uint64_t mount;
	char path[RECORD_PATH_MAX];
};

static size_t make_key(struct file_key *key, uint64_t mount, const char *path)
{
	size_t length = strnlen(path, sizeof(key->path));

	key->mount = mount;
	memcpy(key->path, path, length);
	return sizeof(mount) + length;
}

void layouts_free(struct layouts *layouts)
{
	if (!layouts)
		return;
	for (size_t i = 0; i < layouts->files.count; i++) {
		struct file_layouts *file = intern_at(&layouts->files, i);

		for (size_t n = 0; n < file->count; n++)
			json_decref(file->list[n].suspects);
		free(file->list);
	}
	for (size_t i = 0; i < layouts->lists.count; i++)
		free(*(uint32_t **)intern_at(&layouts->lists, i));
	intern_free(&layouts->targets);
	intern_free(&layouts->files);
	intern_free(&layouts->lists);
	free(layouts);
}

static const uint32_t *number_targets(struct layouts *layouts, const json_t *record, size_t count)
{
	AUTO_FREE uint32_t *numbers = calloc(count, sizeof(*numbers));

	for (size_t i = 0; numbers && i < count; i++) {
		const char *name =
			json_string_value(json_array_get(json_object_get(record, "targets"), i))
				?: "?";
		const char *server =
			json_string_value(json_array_get(json_object_get(record, "servers"), i));
		struct target_name *target = intern_get(&layouts->targets, name, strlen(name));

		if (!target)
			return NULL;
		if (server && *server)
			text_printable(target->server, sizeof(target->server), server);
		numbers[i] = (uint32_t)intern_number(target);
	}

	uint32_t **kept =
		numbers ? intern_get(&layouts->lists, numbers, count * sizeof(*numbers)) : NULL;
	if (kept && !*kept) {
		*kept = numbers;
		numbers = NULL;
	}
	return kept ? *kept : NULL;
}

static int add(void *context, const struct entry *entry)
{
	struct layouts *layouts = context;
	struct stripe_map layout = {
		.ts_us = entry->ts_us,
		.start = MAX(entry->offset, 0),
		.stripe_size = member_integer(entry->json, "stripe_size"),
		.count = json_array_size(json_object_get(entry->json, "targets")),
	};
	struct file_key key;

	if (entry->type != ENTRY_LAYOUT || !entry->path || layout.stripe_size <= 0 ||
	    layout.stripe_size > LARGEST_STRIPE || layout.count == 0 || layout.count > MOST_STRIPES)
		return 0;
	if (entry->size < 0 || __builtin_add_overflow(layout.start, entry->size, &layout.end))
		layout.end = INT64_MAX;
	layout.targets = number_targets(layouts, entry->json, layout.count);

	struct file_layouts *file =
		intern_get(&layouts->files, &key, make_key(&key, entry->mount, entry->path));
	if (!layout.targets || !file)
		return -ENOMEM;

	/* Most files have one. */
	if (file->count == file->room) {
		struct stripe_map *list =
			reallocarray(file->list, 2 * file->room + 1, sizeof(*list));

		if (!list)
			return -ENOMEM;
		file->list = list;
		file->room = 2 * file->room + 1;
	}
	layout.suspects = json_deep_copy(json_object_get(entry->json, "suspects"));

	size_t at = file->count++;
	for (; at > 0 && file->list[at - 1].ts_us > layout.ts_us; at--)
		file->list[at] = file->list[at - 1];
	file->list[at] = layout;
	return 0;
}

int layouts_load(struct layouts **layouts, struct traces *traces, struct error *error)
{
	*layouts = NULL;
	if (!traces_have_layouts(traces))
		return 0;
	*layouts = malloc(sizeof(**layouts));
	if (!*layouts)
		return -ENOMEM;
	**layouts = (struct layouts){INTERN_OF(struct target_name), INTERN_OF(struct file_layouts),
				     INTERN_OF(uint32_t *)};
	return traces_skim(traces, add, *layouts, error);
}

/* The first layout that is later than TS_US, but never the very first: that one holds for all
 * before. */
static const struct stripe_map *first_after(const struct file_layouts *file, int64_t ts_us)
{
	size_t low = 0;

	ts_us = MAX(ts_us, file->list[0].ts_us);
	for (size_t high = file->count; low < high;) {
		size_t middle = low + (high - low) / 2;

		if (file->list[middle].ts_us <= ts_us)
			low = middle + 1;
		else
			high = middle;
	}
	return &file->list[low];
}

/* How many bytes before OFFSET lie on stripe number STRIPE. */
static int64_t bytes_before(const struct stripe_map *layout, int64_t stripe, int64_t offset)
{
	int64_t size = layout->stripe_size, round = size * (int64_t)layout->count;

	return offset / round * size + MIN(MAX(offset % round - stripe * size, 0), size);
}

static size_t visit_range(const struct stripe_map *layout, int64_t start, int64_t end,
			  stripe_visitor *visit, void *context)
{
	start = MAX(start, layout->start);
	end = MIN(end, layout->end);
	if (start >= end)
		return 0;

	int64_t first = start / layout->stripe_size, count = (int64_t)layout->count;
	int64_t touched = MIN((end - 1) / layout->stripe_size - first + 1, count);
	for (int64_t i = 0; visit && i < touched; i++) {
		int64_t stripe = (first % count + i) % count;

		visit(context, layout, layout->targets[stripe],
		      bytes_before(layout, stripe, end) - bytes_before(layout, stripe, start));
	}
	return (size_t)touched;
}

size_t layouts_visit(const struct layouts *layouts, const struct reach *reach,
		     stripe_visitor *visit, void *context)
{
	struct file_key key;
	const struct file_layouts *file =
		layouts && reach->path ? intern_look(&layouts->files, &key,
						     make_key(&key, reach->mount, reach->path))
				       : NULL;
	int64_t start = MAX(reach->offset, 0), end, below = INT64_MAX;
	size_t touched = 0;

	if (!file || file->count == 0)
		return 0;
	if (reach->offset < 0 || __builtin_add_overflow(start, reach->size, &end))
		end = INT64_MAX;

	/* The components of one moment come in order, and two requests may share a moment. */
	const struct stripe_map *after = first_after(file, reach->ts_us);
	for (size_t back = 1; back <= MIN((size_t)(after - file->list), MOST_COMPONENTS); back++) {
		const struct stripe_map *layout = after - back;

		if (layout->ts_us != after[-1].ts_us || layout->end > below)
			break;
		below = layout->start;
		touched += visit_range(layout, start, end, visit, context);
	}
	return touched;
}

bool layouts_have(const struct layouts *layouts, const char *path, uint32_t target)
{
	for (size_t i = 0; i < layouts->files.count; i++) {
		const struct file_layouts *file = intern_at(&layouts->files, i);

		if (strcmp(intern_key(&layouts->files, file, NULL) + sizeof(uint64_t), path) != 0)
			continue;
		for (const struct stripe_map *at = file->list; at < file->list + file->count; at++)
			for (size_t stripe = 0; stripe < at->count; stripe++)
				if (at->targets[stripe] == target)
					return true;
	}
	return false;
}

json_t *layouts_name(const struct layouts *layouts, uint32_t target)
{
	const struct target_name *item = intern_at(&layouts->targets, target);

	return json_pack("{s:o,s:s*}", "name",
			 printable_json(intern_key(&layouts->targets, item, NULL)), "server",
			 *item->server ? item->server : NULL);
}
