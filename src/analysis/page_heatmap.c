#include <math.h>
#include <string.h>

#include "analysis/page_parts.h"
#include "base/intern.h"

#define ROWS 128
#define LABEL_SIZE 96

enum measure {
	MEASURE_READ,
	MEASURE_WRITTEN,
	MEASURE_REQUESTS,
	MEASURE_BUSY,
	MEASURE_COUNT
};

static const char *const measure_names[MEASURE_COUNT] = {"read", "written", "requests", "busy_ns"};

struct row {
	bool used;
	double cells[MEASURE_COUNT][PAGE_COLUMNS];
};

struct heatmap {
	struct page_axis axis;
	int32_t *ranks; /* sorted, each once */
	size_t rank_count;
	struct intern processes;   /* by label; only where there are no ranks */
	size_t per_row;            /* ranks or processes */
	struct row rows[ROWS + 1]; /* the last is for callers without a rank */
};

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

	map->axis = *axis;
	map->processes = INTERN_OF(char);
	map->per_row = MAX(howmany(map->rank_count, ROWS), 1);
	return map;
}

void heatmap_free(struct heatmap *map)
{
	if (!map)
		return;
	intern_free(&map->processes);
	free(map->ranks);
	free(map);
}

/* Joins neighbours, which frees half of the rows. */
static void fold(struct heatmap *map)
{
	for (size_t from = 1; from < ROWS; from++) {
		struct row *source = &map->rows[from], *target = &map->rows[from / 2];

		for (size_t measure = 0; measure < MEASURE_COUNT; measure++)
			for (size_t column = 0; column < PAGE_COLUMNS; column++)
				target->cells[measure][column] += source->cells[measure][column];
		target->used |= source->used;
		memset(source, 0, sizeof(*source));
	}
	map->per_row *= 2;
}

static struct row *process_row(struct heatmap *map, const struct entry *entry)
{
	char label[LABEL_SIZE];

	snprintf(label, sizeof(label), "%d on %s", entry->pid, entry->host);
	const void *process = intern_get(&map->processes, label, strlen(label));
	if (!process)
		return NULL;
	if (intern_number(process) / map->per_row >= ROWS)
		fold(map);
	return &map->rows[intern_number(process) / map->per_row];
}

static struct row *rank_row(struct heatmap *map, const struct entry *entry)
{
	const int32_t *rank = bsearch(&entry->rank, map->ranks, map->rank_count,
				      sizeof(*map->ranks), compare_ranks);

	return &map->rows[rank ? (size_t)(rank - map->ranks) / map->per_row : ROWS];
}

int heatmap_add(struct heatmap *map, const struct entry *entry)
{
	struct row *row = map->rank_count ? rank_row(map, entry) : process_row(map, entry);
	if (!row)
		return -ENOMEM;

	int64_t dur_ns = MAX(entry->dur_ns, 0);
	double start = page_position(&map->axis, entry->ts_us, 0);
	double end = page_position(&map->axis, entry->ts_us, dur_ns);
	double *bytes = row->cells[entry->op == OP_READ ? MEASURE_READ : MEASURE_WRITTEN];

	row->used = true;
	row->cells[MEASURE_REQUESTS][page_column(start)]++;
	/* A long request is spread over its time, so that a hang shows as a bar. */
	for (size_t column = page_column(start); column <= page_column(end); column++) {
		double overlap = MIN(end, (double)column + 1) - MAX(start, (double)column);
		double share = end > start ? overlap / (end - start) : 1;

		bytes[column] += share * (double)entry_bytes(entry);
		row->cells[MEASURE_BUSY][column] += share * (double)dur_ns;
	}
	return 0;
}

static json_t *label_json(const struct heatmap *map, size_t first, size_t members)
{
	if (map->rank_count && members > 1)
		return json_sprintf("%d–%d", map->ranks[first], map->ranks[first + members - 1]);
	if (map->rank_count)
		return json_sprintf("%d", map->ranks[first]);
	return page_text(intern_key(&map->processes, intern_at(&map->processes, first), NULL));
}

static json_t *row_json(const struct row *row, json_t *label, size_t members)
{
	json_t *object = json_pack("{s:o, s:I}", "label", label, "members", (json_int_t)members);

	for (size_t measure = 0; measure < MEASURE_COUNT; measure++) {
		json_t *cells = json_array();

		for (size_t column = 0; column < PAGE_COLUMNS; column++) {
			double value = MIN(row->cells[measure][column], 0x1p53);

			json_array_append_new(cells, json_integer(llround(value)));
		}
		json_object_set_new(object, measure_names[measure], cells);
	}
	return object;
}

json_t *heatmap_json(const struct heatmap *map)
{
	size_t count = map->rank_count ? map->rank_count : map->processes.count;
	json_t *rows = json_array();

	for (size_t first = 0; first < count; first += map->per_row) {
		size_t members = MIN(map->per_row, count - first);

		json_array_append_new(rows, row_json(&map->rows[first / map->per_row],
						     label_json(map, first, members), members));
	}
	if (map->rows[ROWS].used)
		json_array_append_new(rows, row_json(&map->rows[ROWS], json_string("none"), 1));
	return json_pack("{s:s, s:I, s:o}", "by", map->rank_count ? "rank" : "process", "per_row",
			 (json_int_t)map->per_row, "rows", rows);
}
