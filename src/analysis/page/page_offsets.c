#include <string.h>

#include "analysis/page/page_parts.h"

#define FILES 6
#define COLUMNS (PAGE_COLUMNS / 4)
#define BANDS 1024
#define FEWEST_BANDS 128

enum {
	TOUCH_READ = 1,
	TOUCH_WRITE = 2
};

struct plot {
	const json_t *file; /* in the report */
	const char *path;
	bool has_hex;
	unsigned shift;   /* a band is 2^shift bytes high */
	bool has_offsets; /* a transfer began elsewhere than at the start */
	bool used[COLUMNS];
	uint8_t cells[COLUMNS][BANDS];
};

struct offsets {
	struct page_axis axis;
	size_t count;
	struct plot plots[FILES];
};

static double bytes_of(const json_t *file)
{
	return member_number(file, "bytes_read") + member_number(file, "bytes_written");
}

struct offsets *offsets_new(const json_t *report, const struct page_axis *axis)
{
	struct offsets *offsets = calloc(1, sizeof(*offsets));
	if (!offsets)
		return NULL;

	const json_t *files = json_object_get(report, "files");

	offsets->axis = *axis;
	for (size_t i = 0; i < json_array_size(files) && offsets->count < FILES; i++) {
		const json_t *file = json_array_get(files, i);
		if (bytes_of(file) <= 0)
			continue;

		struct plot *plot = &offsets->plots[offsets->count++];
		plot->file = file;
		plot->has_hex = json_object_get(file, "path_hex") != NULL;
		plot->path = member_text(file, plot->has_hex ? "path_hex" : "path");
	}
	return offsets;
}

void offsets_free(struct offsets *offsets)
{
	free(offsets);
}

static bool is_about(const struct plot *plot, const struct entry *entry)
{
	if (!plot->has_hex)
		return strcmp(plot->path, entry->path) == 0;
	if (strlen(plot->path) != 2 * entry->path_length)
		return false;

	AUTO_JSON json_t *hex = hex_json(entry->path);
	return hex && strcmp(plot->path, json_string_value(hex)) == 0;
}

/* Doubles the height of the bands. */
static void zoom_out(struct plot *plot)
{
	for (size_t column = 0; column < COLUMNS; column++) {
		uint8_t *cells = plot->cells[column];

		for (size_t band = 1; plot->used[column] && band < BANDS; band++) {
			cells[band / 2] |= cells[band];
			cells[band] = 0;
		}
	}
	plot->shift++;
}

static void plot_add(struct plot *plot, size_t column, const struct entry *entry)
{
	uint64_t first = (uint64_t)entry->offset;
	uint64_t last = first + entry_bytes(entry) - 1;

	while (last >> plot->shift >= BANDS)
		zoom_out(plot);
	for (uint64_t band = first >> plot->shift; band <= last >> plot->shift; band++)
		plot->cells[column][band] |= entry->op == OP_READ ? TOUCH_READ : TOUCH_WRITE;
	plot->used[column] = true;
	plot->has_offsets |= first > 0;
}

void offsets_add(struct offsets *offsets, const struct entry *entry)
{
	if (!entry->path || entry->offset < 0 || entry_bytes(entry) == 0 ||
	    entry->op == OP_COPY_FILE_RANGE)
		return;

	size_t column = page_column(page_interval(&offsets->axis, entry->ts_us, 0).from, COLUMNS);
	for (size_t i = 0; i < offsets->count; i++)
		if (is_about(&offsets->plots[i], entry))
			plot_add(&offsets->plots[i], column, entry);
}

/* Runs of TOUCH bits, column after column. Bands are joined along with columns, up to a point. */
static json_t *plot_json(const void *chart, size_t joined)
{
	const struct plot *plot = chart;
	unsigned joined_shift = __builtin_ctz(MIN(joined, BANDS / FEWEST_BANDS));
	size_t bands = BANDS >> joined_shift;
	struct runs runs;

	runs_begin(&runs);
	for (size_t first = 0; first < COLUMNS; first += joined) {
		uint8_t cells[BANDS] = {0};

		if (!memchr(&plot->used[first], true, joined)) {
			runs_add(&runs, 0, bands);
			continue;
		}
		for (size_t column = first; column < first + joined; column++)
			for (size_t band = 0; plot->used[column] && band < BANDS; band++)
				cells[band >> joined_shift] |= plot->cells[column][band];
		for (size_t band = 0; band < bands; band++)
			runs_add(&runs, cells[band], 1);
	}
	return json_pack("{s:o, s:I, s:I, s:I, s:o}", "path",
			 page_text(member_text(plot->file, "path")), "band_bytes",
			 (json_int_t)1 << (plot->shift + joined_shift), "bands", (json_int_t)bands,
			 "columns", (json_int_t)(COLUMNS / joined), "cells", runs_end(&runs));
}

json_t *offsets_json(const struct offsets *offsets, size_t room)
{
	json_t *list = json_array();

	for (size_t i = 0; i < offsets->count; i++)
		if (offsets->plots[i].has_offsets)
			json_array_append_new(list, page_finest(plot_json, &offsets->plots[i],
								COLUMNS, room / offsets->count));
	return list;
}
