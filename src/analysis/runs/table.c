/* One group is open at a time, and of a run's report only its row is kept, as text. */
#include "analysis/runs/table.h"

#include "analysis/reader/progress.h"
#include "analysis/reader/runs.h"
#include "analysis/report/report.h"
#include "analysis/runs/events.h"
#include "base/json.h"

struct run_row {
	char *json;
	size_t number; /* in the order of reading */
	int64_t start_us;

	/* What it is sorted by. */
	bool lacks_value;
	double value;
	char *text;
};

struct builder {
	struct run_table *table;
	size_t room;
	struct events events;
};

/* Users' scripts count on the order: add columns at the end. */
const char *const run_columns[] = {
	/* clang-format off */
	"started", "label", "command_text", "job", "step", "status", "failed", "hosts", "ranks",
	"start_us", "end_us", "length_ns", "requests", "bytes_written", "bytes_read",
	"write_bytes_per_s", "read_bytes_per_s", "meta_requests", "meta_per_s", "dur_ns", "data_ns",
	"sync_ns", "meta_ns", "incident_count", "timeout_count", "finding_kind", "finding", "doubt",
	"file", NULL,
	/* clang-format on */
};

bool run_table_can_sort(const char *key)
{
	for (const char *const *column = run_columns; *column; column++)
		if (strcmp(key, *column) == 0)
			return true;
	return strcmp(key, "time") == 0 || strcmp(key, "bytes") == 0;
}

/* Amounts come largest first, and times and texts in their own order. */
static int set_rank(struct run_row *row, const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, strcmp(key, "time") == 0 ? "dur_ns" : key);

	if (strcmp(key, "started") == 0)
		return 0;
	if (strcmp(key, "bytes") == 0) {
		row->value = -member_number(object, "bytes_read") -
			     member_number(object, "bytes_written");
	} else if (json_is_string(value)) {
		row->lacks_value = !json_string_length(value);
		row->text = strdup(json_string_value(value));
		return row->text ? 0 : -ENOMEM;
	} else {
		row->lacks_value = json_is_null(value);
		row->value = (json_number_value(value) + json_is_true(value)) *
			     (strstr(key, "_us") ? 1 : -1);
	}
	return 0;
}

static int by_rank(const void *left, const void *right)
{
	const struct run_row *a = left, *b = right;

	return COMPARE(a->lacks_value, b->lacks_value)
		       ?: COMPARE(a->value, b->value)
		       ?: strverscmp(a->text ?: "", b->text ?: "")
		       ?: COMPARE(a->start_us, b->start_us) ?: COMPARE(a->number, b->number);
}

/* A warning that the figures may be wrong, or else why they are not the whole run's. */
static const char *first_doubt(const json_t *report)
{
	const json_t *warning;
	size_t i;

	json_array_foreach(json_object_get(report, "warnings"), i, warning)
		if (strcmp(member_text(warning, "kind"), "duplicate") == 0 ||
		    strcmp(member_text(warning, "kind"), "clock") == 0)
			return member_text(warning, "text");
	return json_string_value(json_array_get(json_object_get(report, "partial"), 0)) ?: "";
}

static json_t *make_row(const json_t *report, json_t *files)
{
	AUTO_JSON json_t *row = json_copy(json_array_get(json_object_get(report, "runs"), 0));
	const json_t *finding = json_array_get(json_object_get(report, "findings"), 0);
	double length_us = member_number(row, "end_us") - member_number(row, "start_us");

	/* clang-format off */
	json_t *more = json_pack("{so so sO sO ss ss ss sO sO sO sO}",
		"started", local_time_json(member_integer(row, "start_us")),
		"length_ns", whole_json(MAX(length_us, 0) * 1000),
		"incident_count", json_object_get(report, "incident_count"),
		"timeout_count", json_object_get(report, "timeout_count"),
		"finding_kind", member_text(finding, "kind"),
		"finding", member_text(finding, "text"),
		"doubt", first_doubt(report),
		"partial", json_object_get(report, "partial"),
		"warnings", json_object_get(report, "warnings"),
		"file", json_array_get(files, 0),
		"files", files);
	/* clang-format on */
	return json_object_update_new(row, more) < 0 ? NULL : json_incref(row);
}

static int add_row(struct builder *builder, const json_t *object)
{
	struct run_table *table = builder->table;

	if (table->count == builder->room) {
		size_t room = MAX(2 * builder->room, 64);
		struct run_row *rows = reallocarray(table->rows, room, sizeof(*rows));

		if (!rows)
			return -ENOMEM;
		table->rows = rows;
		builder->room = room;
	}

	struct run_row *row = &table->rows[table->count];
	*row = (struct run_row){.json = json_dumps(object, JSON_COMPACT),
				.number = table->count,
				.start_us = member_integer(object, "start_us")};
	table->count++;
	return row->json ? set_rank(row, object, table->order) : -ENOMEM;
}

static int add_run(struct builder *builder, struct traces *traces, json_t *files,
		   struct error *error)
{
	AUTO_JSON json_t *report = NULL;

	int r = report_build(traces, NULL, SORT_TIME, &report, error);
	if (r < 0)
		return r;

	AUTO_JSON json_t *row = make_row(report, files);
	return row ? events_add(&builder->events, report, builder->table->count)
			       ?: add_row(builder, row)
		   : -ENOMEM;
}

/* NAMES has those of the set's files, by their paths. */
static json_t *files_of(const struct run *run, const json_t *names)
{
	AUTO_JSON json_t *left = json_copy((json_t *)names);
	json_t *files = json_array();

	for (const struct recording *at = run->recordings; at; at = at->next_of_run) {
		for (size_t i = 0; i < at->count; i++) {
			const char *path = at->traces[i]->file ?: "";

			if (json_array_append(files, json_object_get(left, path)) == 0)
				json_object_del(left, path);
		}
	}
	if (!json_array_size(files))
		json_array_append(files, json_object_iter_value(json_object_iter(left)));
	return files;
}

static int add_runs(struct builder *builder, struct traces *set, const json_t *names,
		    struct error *error)
{
	const struct runs_found *runs = traces_runs(set);
	int r = runs ? 0 : -ENOMEM;

	for (size_t i = 0; r == 0 && i < runs->count; i++) {
		CLEANUP(traces_closep) struct traces *part = NULL;
		AUTO_JSON json_t *files = files_of(&runs->list[i], names);

		if (runs->count > 1)
			r = traces_open_runs(&part, set, &i, 1, 0, error);
		r = r ?: add_run(builder, part ?: set, files, error);
	}
	return r;
}

static int add_group(struct builder *builder, struct tree *tree, const struct tree_file *first,
		     struct progress *progress)
{
	CLEANUP(traces_closep) struct traces *set = NULL;
	AUTO_JSON json_t *names = json_object();
	struct error why;
	uint64_t size = 0;
	size_t count = 0;

	for (const struct tree_file *file = first; file; file = file->next)
		count++;

	AUTO_FREE char **paths = calloc(count, sizeof(*paths));
	count = 0;
	for (const struct tree_file *file = first; file; file = file->next) {
		if (!paths ||
		    json_object_set_new_nocheck(names, file->path, printable_json(file->name)) < 0)
			return -ENOMEM;
		paths[count++] = file->path;
		size += file->size;
	}

	int r = traces_open(&set, paths, count, &why) ?: add_runs(builder, set, names, &why);
	progress_advance(progress, size);
	return r < 0 && r != -ENOMEM ? tree_skip(tree, first->name, why.text) : r;
}

static int add_groups(struct builder *builder, struct tree *tree)
{
	uint64_t total = 0;
	int r = 0;

	for (size_t i = 0; i < tree->files.count; i++) {
		const struct tree_file *file = intern_at(&tree->files, i);

		total += file->is_trace ? file->size : 0;
	}

	struct progress progress = progress_start("reading runs", total);
	for (size_t i = 0; r == 0 && i < tree->files.count; i++) {
		const struct tree_file *file = intern_at(&tree->files, i);

		if (file->first == file)
			r = add_group(builder, tree, file, &progress);
	}
	progress_end(&progress);
	return r;
}

static int sort_rows(struct builder *builder)
{
	struct run_table *table = builder->table;
	AUTO_FREE size_t *places = calloc(table->count + 1, sizeof(*places));

	if (!places)
		return -ENOMEM;
	if (table->count)
		qsort(table->rows, table->count, sizeof(*table->rows), by_rank);
	for (size_t i = 0; i < table->count; i++)
		places[table->rows[i].number] = i;
	table->events = events_list(&builder->events, places);
	return table->events ? 0 : -ENOMEM;
}

int run_table_build(struct run_table *table, struct tree *tree, const char *order)
{
	struct builder builder = {.table = table};

	table->order = order;
	table->skipped = json_incref(tree->skipped);
	events_init(&builder.events);

	int r = add_groups(&builder, tree) ?: sort_rows(&builder);
	events_free(&builder.events);
	return r;
}

void run_table_free(struct run_table *table)
{
	for (size_t i = 0; i < table->count; i++) {
		free(table->rows[i].json);
		free(table->rows[i].text);
	}
	free(table->rows);
	json_decref(table->events);
	json_decref(table->skipped);
}

json_t *run_table_row(const struct run_table *table, size_t place)
{
	return json_loads(table->rows[place].json, JSON_ALLOW_NUL, NULL);
}
