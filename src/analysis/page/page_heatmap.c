#include <string.h>

#include "analysis/page/page_parts.h"
#include "base/intern.h"

#define ROWS 128
#define MOST_CELLS (16 * PAGE_COLUMNS) /* for each measure */
#define KEY_SIZE 96
#define COMM_SIZE 32

enum measure {
	MEASURE_READ,
	MEASURE_WRITTEN,
	MEASURE_REQUESTS,
	MEASURE_BUSY,
	MEASURE_COUNT
};

static const char *const measure_names[MEASURE_COUNT] = {"read", "written", "requests", "busy_ns"};

struct process {
	char comm[COMM_SIZE];
	size_t place; /* from 1, in the order of first requests; 0 before that */
};

struct heatmap {
	struct page_axis axis;
	int32_t *ranks; /* sorted, each once */
	size_t rank_count;
	struct intern processes; /* by "PID on HOST"; only where there are no ranks */
	size_t process_count;    /* those with a place */
	size_t per_row;          /* ranks or processes */
	size_t rows;             /* there is one more, for callers without a rank */
	size_t columns;
	uint64_t *cells; /* a series for each row and measure */
	bool has_rankless;
};

static uint64_t *series_of(const struct heatmap *map, size_t row, enum measure measure)
{
	return &map->cells[((row * MEASURE_COUNT) + measure) * (map->columns + 1)];
}

static int compare_ranks(const void *a, const void *b)
{
	int32_t left = *(const int32_t *)a, right = *(const int32_t *)b;

	return (left > right) - (left < right);
}

struct heatmap *heatmap_new(const json_t *report, const struct page_axis *axis)
{
	const json_t *ranks = json_object_get(report, "ranks");
	size_t count = json_array_size(ranks);
	struct heatmap *map = calloc(1, sizeof(*map));

	if (!map || !(map->ranks = calloc(count + 1, sizeof(*map->ranks)))) {
		free(map);
		return NULL;
	}
	for (size_t i = 0; i < count; i++)
		map->ranks[i] = (int32_t)member_integer(json_array_get(ranks, i), "rank");
	qsort(map->ranks, count, sizeof(*map->ranks), compare_ranks);
	for (size_t i = 0; i < count; i++)
		if (i == 0 || map->ranks[i] != map->ranks[map->rank_count - 1])
			map->ranks[map->rank_count++] = map->ranks[i];

	size_t callers = map->rank_count ?: (size_t)member_integer(report, "process_count") ?: ROWS;

	map->axis = *axis;
	map->processes = INTERN_OF(struct process);
	map->per_row = howmany(callers, ROWS);
	map->rows = howmany(callers, map->per_row);
	for (map->columns = PAGE_COLUMNS; map->rows * map->columns > (size_t)MOST_CELLS;)
		map->columns /= 2;
	map->cells = calloc((map->rows + 1) * MEASURE_COUNT * (map->columns + 1), sizeof(uint64_t));
	if (map->cells)
		return map;
	heatmap_free(map);
	return NULL;
}

void heatmap_free(struct heatmap *map)
{
	if (!map)
		return;
	intern_free(&map->processes);
	free(map->cells);
	free(map->ranks);
	free(map);
}

static struct process *process_of(struct heatmap *map, const struct entry *entry)
{
	char key[KEY_SIZE];

	snprintf(key, sizeof(key), "%d on %s", entry->pid, entry->host);
	return intern_get(&map->processes, key, strlen(key));
}

int heatmap_name_process(struct heatmap *map, const struct entry *entry)
{
	if (map->rank_count)
		return 0;

	struct process *process = process_of(map, entry);
	if (!process)
		return -ENOMEM;
	snprintf(process->comm, sizeof(process->comm), "%s", member_text(entry->json, "comm"));
	return 0;
}

/* Joins neighbours, which frees half of the rows: for callers that the report did not count. */
static void fold(struct heatmap *map)
{
	for (size_t row = 1; row < map->rows; row++) {
		uint64_t *source = series_of(map, row, 0), *target = series_of(map, row / 2, 0);

		for (size_t i = 0; i < MEASURE_COUNT * (map->columns + 1); i++) {
			target[i] += source[i];
			source[i] = 0;
		}
	}
	map->per_row *= 2;
}

static ssize_t process_row(struct heatmap *map, const struct entry *entry)
{
	struct process *process = process_of(map, entry);

	if (!process)
		return -ENOMEM;
	process->place = process->place ?: ++map->process_count;
	if ((process->place - 1) / map->per_row >= map->rows)
		fold(map);
	return (ssize_t)((process->place - 1) / map->per_row);
}

static ssize_t rank_row(struct heatmap *map, const struct entry *entry)
{
	const int32_t *rank = bsearch(&entry->rank, map->ranks, map->rank_count,
				      sizeof(*map->ranks), compare_ranks);

	map->has_rankless |= !rank;
	return (ssize_t)(rank ? (size_t)(rank - map->ranks) / map->per_row : map->rows);
}

int heatmap_add(struct heatmap *map, const struct entry *entry)
{
	ssize_t row = map->rank_count ? rank_row(map, entry) : process_row(map, entry);
	if (row < 0)
		return (int)row;

	struct interval interval = page_interval(&map->axis, entry->ts_us, entry_length_ns(entry));
	size_t columns = map->columns;

	series_spread(series_of(map, row, MEASURE_REQUESTS), columns, page_starts(entry, interval),
		      (uint64_t)entry->count);
	/* A long request is spread over its time, so that a hang shows as a bar. */
	series_spread(series_of(map, row, MEASURE_BUSY), columns, interval, MAX(entry->dur_ns, 0));
	series_spread(series_of(map, row, MEASURE_READ), columns, interval, page_bytes_read(entry));
	series_spread(series_of(map, row, MEASURE_WRITTEN), columns, interval,
		      page_bytes_written(entry));
	return 0;
}

static json_t *row_json(const struct heatmap *map, size_t row, json_t *label, size_t members,
			size_t joined)
{
	json_t *object = json_pack("{s:o, s:I}", "label", label, "members", (json_int_t)members);

	for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
		json_object_set_new(
			object, measure_names[measure],
			series_json(series_of(map, row, measure), map->columns, joined));
	return object;
}

static json_t *rank_rows(const struct heatmap *map, size_t joined)
{
	json_t *rows = json_array();

	for (size_t first = 0; first < map->rank_count; first += map->per_row) {
		size_t members = MIN(map->per_row, map->rank_count - first);
		const int32_t *ranks = &map->ranks[first];
		json_t *label = members > 1 ? json_sprintf("%d–%d", ranks[0], ranks[members - 1])
					    : json_sprintf("%d", ranks[0]);

		json_array_append_new(rows,
				      row_json(map, first / map->per_row, label, members, joined));
	}
	if (map->has_rankless)
		json_array_append_new(rows,
				      row_json(map, map->rows, json_string("none"), 1, joined));
	return rows;
}

/* A row is named after its first process. */
static json_t *process_rows(const struct heatmap *map, size_t joined)
{
	json_t *rows = json_array();

	for (size_t first = 0; first < map->process_count; first += map->per_row)
		json_array_append_new(rows, json_null());
	for (size_t i = 0; i < map->processes.count; i++) {
		const struct process *process = intern_at(&map->processes, i);
		size_t first = process->place - 1;

		if (!process->place || first % map->per_row)
			continue;

		json_t *row = row_json(map, first / map->per_row,
				       page_text(intern_key(&map->processes, process, NULL)),
				       MIN(map->per_row, map->process_count - first), joined);
		json_object_set_new(row, "comm", page_text(process->comm));
		json_array_set_new(rows, first / map->per_row, row);
	}
	return rows;
}

static json_t *joined_json(const void *chart, size_t joined)
{
	const struct heatmap *map = chart;

	return json_pack("{s:s, s:I, s:o}", "by", map->rank_count ? "rank" : "process", "per_row",
			 (json_int_t)map->per_row, "rows",
			 map->rank_count ? rank_rows(map, joined) : process_rows(map, joined));
}

json_t *heatmap_json(const struct heatmap *map, size_t room)
{
	return page_finest(joined_json, map, map->columns, room);
}
